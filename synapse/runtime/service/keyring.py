"""Scoped credentials: making, finding and revoking them.

Only the digest of a credential's secret is stored. It is keyed with *peppers*, which are secrets in a file outside the
database, so that a copy of the database cannot be used to test guesses. Each pepper keys the digest that the one before
it gave. A rotation can therefore apply a new pepper to the stored digests without knowing the secrets.

The keyring holds a copy of all credentials in memory. `refresh` brings it up to date: it reads the pepper file and, in
a cluster, the credentials' version. While the pepper file is missing, unfit or not the right one, no credential is
valid.
"""

import hashlib
import hmac
import math
import secrets
from collections.abc import Sequence
from typing import Protocol

import trio

from synapse.contract.errors import ServiceError
from synapse.contract.values import now_us
from synapse.contract.wire.access import SECRET_PREFIX, Credential
from synapse.contract.wire.console import TICKET_PREFIX
from synapse.store.store import Store
from synapse.store.tables.credentials import CredentialRow, CredentialTable

MAX_CREDENTIALS = 1000
TICKET_LIFE_S = 60
CLOCK_CHECK_S = 60
CREDENTIALS = "credentials"  # the topic on which the other nodes hear of a change


class PepperSource(Protocol):
    """Where the peppers are kept."""

    def read(self) -> list[bytes]:
        """Give the peppers, oldest first, or raise `OSError` or `ValueError`."""

    def add(self) -> None:
        """Append a new pepper."""


class Keyring:
    """The credentials that the daemon accepts, besides its own token."""

    def __init__(self, store: Store, pepper_source: PepperSource, *, is_shared: bool) -> None:
        self._store = store
        self._table = CredentialTable(store)
        self._pepper_source = pepper_source
        self._is_shared = is_shared  # whether other nodes write to the store

        self._rows: list[CredentialRow] = []
        self._version = ""  # of those rows
        self._by_digest: dict[str, Credential] = {}  # each digest is keyed with all of `_peppers`
        self._by_id: dict[str, Credential] = {}

        self._peppers: list[bytes] = []  # as they were when the file was last fit for use
        self._required_fingerprint = ""  # the file's own must begin with it
        self._pepper_trouble: str | None = None

        self._waiters: dict[trio.CancelScope, Credential] = {}  # of `wait_until_invalid`
        self._changing = trio.Lock()
        self._loading = trio.Lock()

    # Staying up to date

    async def refresh(self) -> None:
        """Notice a changed pepper file, and any credential that another node has made or revoked."""
        if self._is_shared and await self._table.version() != self._version:
            await self.load()
        else:
            self.check_pepper()

    async def load(self) -> None:
        """Read all credentials from the store."""
        async with self._loading:
            stored = await self._table.read_all()
            self.check_pepper()  # A rotation may have added one.
            self._required_fingerprint = await self._agree_on_fingerprint(stored.pepper_fingerprint)
            self._rows = stored.rows
            self._version = stored.version
            self._index()
            self.check_pepper()
            self._wake_waiters()

    def check_pepper(self) -> str | None:
        """Read the pepper file, and give the reason why it cannot be used, if there is one."""
        try:
            self._accept_peppers(self._pepper_source.read())
        except (OSError, ValueError) as error:
            self._pepper_trouble = f"the pepper file cannot be used: {error}"
            self._wake_waiters()
        else:
            self._pepper_trouble = None
        return self._pepper_trouble

    def _accept_peppers(self, peppers: list[bytes]) -> None:
        if not _fingerprint(peppers).startswith(self._required_fingerprint):
            if self._is_shared:
                raise ValueError("it is not the cluster's, or lacks its latest rotation")
            raise ValueError("it has been replaced since the daemon started")
        if peppers != self._peppers:
            self._peppers = peppers
            self._index()

    async def _agree_on_fingerprint(self, stored: str) -> str:
        """Give the fingerprint that the pepper file must have from now on, and store ours if it is the newer.

        A daemon on its own trusts the file that it started with, and stores the fingerprint in case it becomes a
        cluster. In a cluster the stored one rules: the first node sets it, and only a rotation extends it.
        """
        ours = _fingerprint(self._peppers)
        if ours == stored:
            return stored
        if not self._is_shared:
            self._table.replace_pepper_fingerprint(stored, ours)
            return ours
        if ours.startswith(stored):
            self._table.replace_pepper_fingerprint(stored, ours)
            return await self._table.pepper_fingerprint()  # Another node may have been quicker.
        return stored

    def _index(self) -> None:
        self._by_id = {row.credential.id: row.credential for row in self._rows}
        self._by_digest = {}
        for row in self._rows:
            newer_peppers = self._peppers[row.pepper_count :]
            self._by_digest[_keyed(row.digest.encode(), newer_peppers)] = row.credential

    def _wake_waiters(self) -> None:
        for scope, credential in self._waiters.items():
            if not self.is_valid(credential):
                scope.cancel()

    # Looking up, as of the latest refresh

    def find(self, secret: bytes) -> Credential | None:
        """Give the valid credential that this secret proves."""
        found = self._by_digest.get(_keyed(secret, self._peppers))
        return found if found and self.is_valid(found) else None

    def with_id(self, credential_id: str) -> Credential | None:
        """Give that credential, unless it has been revoked or has expired."""
        found = self._by_id.get(credential_id)
        return found if found and not _has_expired(found) else None

    def all(self) -> list[Credential]:
        """Give those that are neither revoked nor expired, in the order of their names."""
        unexpired = [each for each in self._by_id.values() if not _has_expired(each)]
        return sorted(unexpired, key=lambda each: each.name)

    def is_valid(self, credential: Credential) -> bool:
        return not self._pepper_trouble and self.with_id(credential.id) is not None

    def check_valid(self, credential: Credential) -> None:
        if self._pepper_trouble:
            raise ServiceError("unauthenticated", "the daemon accepts no credential until its pepper file is mended")
        if not self.is_valid(credential):
            raise ServiceError("unauthenticated", "the credential has been revoked, or has expired")

    async def wait_until_invalid(self, credential: Credential) -> None:
        with trio.CancelScope() as scope:
            self._waiters[scope] = credential
            try:
                # Expiry is by the wall clock, which goes on while a laptop sleeps. So no single sleep is long.
                while self.is_valid(credential):  # noqa: ASYNC110
                    await trio.sleep(min(max(_seconds_left(credential), 0) + 0.001, CLOCK_CHECK_S))
            finally:
                del self._waiters[scope]

    # The console's tickets, each of which works once

    def issue_ticket(self, credential: Credential | None) -> str:
        """Make a ticket that opens a socket for that credential or, given none, a ticket to log in with."""
        self._require_pepper()  # Without it, the ticket would lead to nothing.
        ticket = TICKET_PREFIX + secrets.token_hex(32)
        expires_us = now_us() + TICKET_LIFE_S * 10**6
        self._table.insert_ticket(_ticket_digest(ticket.encode()), expires_us, credential.id if credential else None)
        return ticket

    async def redeem_login_ticket(self, ticket: bytes) -> bool:
        """Use up the ticket, and tell whether it was one to log in with."""
        taken = await self._table.take_ticket(_ticket_digest(ticket))
        return taken is not None and taken.credential_id is None

    async def redeem_socket_ticket(self, ticket: bytes) -> Credential | None:
        """Use up the ticket, and give the valid credential for which it opens a socket."""
        taken = await self._table.take_ticket(_ticket_digest(ticket))
        if taken is None or taken.credential_id is None or self._pepper_trouble:
            return None
        return self.with_id(taken.credential_id)

    # Changing

    async def add(self, credential: Credential, maker: Credential | None = None) -> str:
        """Store a new credential, and give its secret."""
        secret = SECRET_PREFIX + secrets.token_urlsafe(32)
        async with self._changing:
            # The insert does nothing if another node's change came in between. Then the checks are made again.
            while credential.id not in self._by_id:
                self._require_pepper()
                if maker:
                    self.check_valid(maker)
                self._check_room_for(credential)
                self._delete_expired()
                row = CredentialRow(credential, _keyed(secret.encode(), self._peppers), len(self._peppers))
                self._table.insert(row, if_version=self._version)
                await self._commit()
        return secret

    async def revoke(self, name: str) -> list[Credential]:
        """End the credential of that name and all that it made, and give them."""
        revoked: list[Credential] = []
        async with self._changing:
            await self.refresh()
            # Each commit loads the credentials again, and so finds any that another node made meanwhile.
            while family := self._with_descendants(name):
                for credential in family:
                    self._table.delete(credential.id)
                await self._commit()
                revoked += family
        return revoked

    async def rotate(self) -> None:
        """Add a pepper, and key every stored digest with it."""
        async with self._changing:
            await self.refresh()
            self._require_pepper()
            self._pepper_source.add()
            await self.load()
            self._require_pepper()
            for digest, credential in self._by_digest.items():
                self._table.update_digest(CredentialRow(credential, digest, len(self._peppers)))
            await self._commit()

    def _require_pepper(self) -> None:
        trouble = self.check_pepper()
        if trouble:
            raise ServiceError("conflict", trouble)

    def _check_room_for(self, credential: Credential) -> None:
        existing = self.all()
        if any(each.name == credential.name for each in existing):
            raise ServiceError("conflict", f"a credential named {credential.name} exists; revoke it first")
        if len(existing) >= MAX_CREDENTIALS:
            raise ServiceError("conflict", f"there are {MAX_CREDENTIALS} credentials; revoke some")

    def _delete_expired(self) -> None:
        for credential in self._by_id.values():
            if _has_expired(credential):
                self._table.delete(credential.id)

    def _with_descendants(self, name: str) -> list[Credential]:
        """A credential's name begins with its maker's name and a slash."""
        return [each for each in self.all() if each.name == name or each.name.startswith(f"{name}/")]

    async def _commit(self) -> None:
        """Store the queued changes and read them back. It is shielded, so that memory never lags behind the store."""
        self._table.change_version()
        self._store.wake(CREDENTIALS)
        with trio.CancelScope(shield=True):
            await self._store.flush()
            await self.load()


def _keyed(value: bytes, peppers: Sequence[bytes]) -> str:
    for pepper in peppers:
        value = hmac.digest(pepper, value, "sha256").hex().encode()
    return value.decode()


def _fingerprint(peppers: Sequence[bytes]) -> str:
    """Identify the peppers without revealing them. Adding a pepper adds to the end of the fingerprint."""
    return "".join(_keyed(b"fingerprint", [pepper])[:16] for pepper in peppers)


def _ticket_digest(ticket: bytes) -> str:
    return hashlib.sha256(ticket).hexdigest()


def _seconds_left(credential: Credential) -> float:
    if credential.expires_at_ms is None:
        return math.inf
    return credential.expires_at_ms / 1000 - now_us() / 10**6


def _has_expired(credential: Credential) -> bool:
    return _seconds_left(credential) <= 0
