"""Scoped credentials. Only their digests are stored, keyed with peppers that lie outside the database."""

import hashlib
import hmac
import secrets
from collections.abc import Sequence
from typing import Any, Protocol

import msgspec
import trio

from synapse.contract.errors import ServiceError
from synapse.contract.values import new_id, now_us
from synapse.contract.wire.access import SECRET_PREFIX, Credential
from synapse.contract.wire.console import TICKET_PREFIX
from synapse.store.store import Reader, Store
from synapse.store.tables.rows import to_column

MAX_CREDENTIALS = 1000
MAX_TICKETS = 1000
TICKET_LIFE_S = 60
CREDENTIALS = "credentials"


class Peppers(Protocol):
    def read(self) -> list[bytes]:
        """Oldest first."""

    def add(self) -> None: ...


def _keyed(value: bytes, peppers: Sequence[bytes]) -> str:
    """Each pepper keys the digest before it. So a new one can be applied without the secrets."""
    for pepper in peppers:
        value = hmac.digest(pepper, value, "sha256").hex().encode()
    return value.decode()


def _fingerprint(peppers: Sequence[bytes]) -> str:
    return "".join(_keyed(b"fingerprint", [pepper])[:16] for pepper in peppers)


class Keyring:
    def __init__(self, store: Store, peppers: Peppers, *, is_shared: bool) -> None:
        self._store, self._source, self._is_shared = store, peppers, is_shared
        self._peppers: list[bytes] = []
        self._by_digest: dict[str, Credential] = {}
        self._live: set[str] = set()  # their ids
        self._users: dict[trio.CancelScope, Credential] = {}
        self._changing, self._loading = trio.Lock(), trio.Lock()
        self._version = ""  # it changes with each change to the credentials, on any node
        self.trouble: str | None = None

    async def refresh(self) -> None:
        """So that a credential holds, or ends, on every node at once."""
        if self._is_shared and (self.trouble or await self._store.fact("credentials") != self._version):
            await self.load()

    async def load(self) -> None:
        def read(db: Reader) -> tuple[dict[str, str], list[Any]]:
            rows = list(db.execute("SELECT digest, peppers, description FROM credentials", ()))
            return dict(db.execute("SELECT name, value FROM facts", ())), rows

        async with self._loading:
            facts, rows = await self._store.read(read)
            try:
                self._peppers, self.trouble = self._source.read(), None
                known = await self._agree_on_peppers(facts["peppers"])
                if self._is_shared and not _fingerprint(self._peppers).startswith(known):
                    self.trouble = "the pepper file is not the cluster's, or lacks its latest rotation"
            except (OSError, ValueError) as error:
                self.trouble = str(error)
            self._version = facts["credentials"]
            self._take(rows)

    async def _agree_on_peppers(self, known: str) -> str:
        """The first node's are the cluster's. A daemon on its own notes its latest, in case it joins one."""
        own = _fingerprint(self._peppers)
        if own == known or (self._is_shared and not own.startswith(known)):
            return known
        self._store.write("UPDATE facts SET value = ? WHERE name = 'peppers' AND value = ?", own, known)
        return await self._store.fact("peppers") if self._is_shared else own

    def _take(self, rows: list[Any]) -> None:
        self._by_digest = {
            _keyed(digest.encode(), self._peppers[applied:]): msgspec.json.decode(description, type=Credential)
            for digest, applied, description in rows
        }
        self._live = {each.id for each in self._by_digest.values()}
        for scope, credential in self._users.items():
            if credential.id not in self._live:
                scope.cancel()

    def find(self, secret: bytes) -> Credential | None:
        found = self._by_digest.get(_keyed(secret, self._peppers))
        return found if found and self.is_valid(found) else None

    def issue_ticket(self, credential: Credential | None) -> str:
        """For a socket of that credential or, with none, for logging in."""
        ticket, now = TICKET_PREFIX + secrets.token_hex(32), now_us()
        excess = "SELECT expires_us FROM tickets ORDER BY expires_us DESC LIMIT 1 OFFSET ?"
        self._store.write(f"DELETE FROM tickets WHERE expires_us < ? OR expires_us <= ({excess})", now, MAX_TICKETS)
        row = hashlib.sha256(ticket.encode()).hexdigest(), now + TICKET_LIFE_S * 10**6, credential and credential.id
        self._store.write("INSERT INTO tickets VALUES (?, ?, ?, NULL)", *row)
        return ticket

    async def redeem(self, ticket: bytes) -> Credential | bool:
        """Its credential, True for one to log in with, or False."""
        digest, taker = hashlib.sha256(ticket).hexdigest(), new_id()
        sql = "UPDATE tickets SET taker = ? WHERE digest = ? AND taker IS NULL AND expires_us > ?"
        self._store.write(sql, taker, digest, now_us())
        sql = "SELECT credential_id FROM tickets WHERE digest = ? AND taker = ?"
        for (owner,) in await self._store.select(sql, digest, taker):
            return owner is None or self.with_id(owner) or False
        return False

    def is_valid(self, credential: Credential) -> bool:
        return credential.id in self._live and (credential.expires_at_ms or 2**62) * 1000 > now_us()

    def with_id(self, credential_id: str) -> Credential | None:
        return next((each for each in self.all() if each.id == credential_id), None)

    def all(self) -> list[Credential]:
        return sorted(filter(self.is_valid, self._by_digest.values()), key=lambda each: each.name)

    async def wait_until_invalid(self, credential: Credential) -> None:
        with trio.CancelScope() as scope:
            self._users[scope] = credential
            try:
                while self.is_valid(credential):  # noqa: ASYNC110 - the wall clock goes on while a laptop sleeps
                    await trio.sleep(min((credential.expires_at_ms or 2**62) / 1000 - now_us() / 1e6 + 0.001, 60))
            finally:
                del self._users[scope]

    async def add(self, credential: Credential, maker: Credential | None = None) -> str:
        secret = SECRET_PREFIX + secrets.token_urlsafe(32)
        async with self._changing:
            while credential.id not in self._live:  # until no other node's change comes in between
                self._check_peppers()
                if maker and not self.is_valid(maker):
                    raise ServiceError("unauthenticated", "the credential has been revoked, or has expired")
                if any(each.name == credential.name for each in self.all()):
                    raise ServiceError("conflict", f"a credential named {credential.name} exists; revoke it first")
                if len(self.all()) >= MAX_CREDENTIALS:
                    raise ServiceError("conflict", f"there are {MAX_CREDENTIALS} credentials; revoke some")
                self._delete([each for each in self._by_digest.values() if not self.is_valid(each)])
                sql = "INSERT INTO credentials SELECT ?, ?, ?, ? FROM facts WHERE name = 'credentials' AND value = ?"
                digest, description = _keyed(secret.encode(), self._peppers), to_column(credential)
                self._store.write(sql, credential.id, digest, len(self._peppers), description, self._version)
                await self._commit()
        return secret

    async def revoke(self, name: str) -> list[Credential]:
        ended: list[Credential] = []
        async with self._changing:
            await self.refresh()
            while ending := [each for each in self.all() if f"{each.name}/".startswith(f"{name}/")]:
                self._delete(ending)
                await self._commit()  # which finds any that another node made meanwhile
                ended += ending
        return ended

    async def rotate(self) -> None:
        async with self._changing:
            await self.refresh()
            self._check_peppers()
            self._source.add()
            await self.load()
            self._check_peppers()
            for digest, credential in self._by_digest.items():
                sql = "UPDATE credentials SET digest = ?, peppers = ? WHERE id = ?"
                self._store.write(sql, digest, len(self._peppers), credential.id)
            await self._commit()

    def _check_peppers(self) -> None:
        if self.trouble:
            raise ServiceError("conflict", self.trouble)

    def _delete(self, credentials: list[Credential]) -> None:
        for each in credentials:
            self._store.write("DELETE FROM credentials WHERE id = ?", each.id)

    async def _commit(self) -> None:
        self._store.write("UPDATE facts SET value = ? WHERE name = 'credentials'", new_id())
        self._store.wake(CREDENTIALS)
        with trio.CancelScope(shield=True):
            await self._store.flush()
            await self.load()
