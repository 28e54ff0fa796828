"""Credentials and console tickets. The store is given only their digests, never a secret.

Two rows of the `facts` table belong here too. `credentials` is a version that changes with each change to the
credentials, so that one small read tells a node whether its copy is stale. `peppers` is the fingerprint of the pepper
file that the digests are keyed with.
"""

import msgspec
from msgspec import Struct

from synapse.contract.values import new_id, now_us
from synapse.contract.wire.access import Credential
from synapse.store.database import Reader
from synapse.store.store import Store
from synapse.store.tables.rows import to_column

MAX_TICKETS = 1000


class CredentialRow(Struct):
    """A credential with the digest of its secret."""

    credential: Credential
    digest: str
    pepper_count: int  # how many peppers, counting from the oldest, have keyed the digest


class StoredCredentials(Struct):
    """All the credentials and their two facts, as of one moment."""

    rows: list[CredentialRow]
    version: str
    pepper_fingerprint: str


class TicketRow(Struct):
    """A ticket that has just been taken."""

    credential_id: str | None  # whose socket it opens, or None for a ticket to log in with


class CredentialTable:
    """The SQL for credentials and tickets. Its writes are queued, and are stored by the store's next flush."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def read_all(self) -> StoredCredentials:
        return await self._store.read(_read_all)

    async def version(self) -> str:
        return await self._fact("credentials")

    def change_version(self) -> None:
        self._store.write("UPDATE facts SET value = ? WHERE name = 'credentials'", new_id())

    async def pepper_fingerprint(self) -> str:
        return await self._fact("peppers")

    def replace_pepper_fingerprint(self, old: str, new: str) -> None:
        """Replace it, unless another node has replaced `old` first."""
        self._store.write("UPDATE facts SET value = ? WHERE name = 'peppers' AND value = ?", new, old)

    def insert(self, row: CredentialRow, if_version: str) -> None:
        """Insert the row, unless the credentials have changed since the caller read that version."""
        sql = "INSERT INTO credentials SELECT ?, ?, ?, ? FROM facts WHERE name = 'credentials' AND value = ?"
        self._store.write(sql, row.credential.id, row.digest, row.pepper_count, to_column(row.credential), if_version)

    def update_digest(self, row: CredentialRow) -> None:
        sql = "UPDATE credentials SET digest = ?, peppers = ? WHERE id = ?"
        self._store.write(sql, row.digest, row.pepper_count, row.credential.id)

    def delete(self, credential_id: str) -> None:
        self._store.write("DELETE FROM credentials WHERE id = ?", credential_id)

    def insert_ticket(self, digest: str, expires_us: int, credential_id: str | None) -> None:
        """Insert a ticket, after dropping those that have expired and the oldest ones beyond the limit."""
        first_excess = "SELECT expires_us FROM tickets ORDER BY expires_us DESC LIMIT 1 OFFSET ?"
        drop = f"DELETE FROM tickets WHERE expires_us < ? OR expires_us <= ({first_excess})"
        self._store.write(drop, now_us(), MAX_TICKETS)
        self._store.write("INSERT INTO tickets VALUES (?, ?, ?, NULL)", digest, expires_us, credential_id)

    async def take_ticket(self, digest: str) -> TicketRow | None:
        """Use up a ticket. Give None if it is unknown, expired or already taken.

        The caller writes a random mark on it and then looks for that mark, so of several callers only one wins.
        """
        mark = new_id()
        sql = "UPDATE tickets SET taker = ? WHERE digest = ? AND taker IS NULL AND expires_us > ?"
        self._store.write(sql, mark, digest, now_us())
        sql = "SELECT credential_id FROM tickets WHERE digest = ? AND taker = ?"
        rows = await self._store.select(sql, digest, mark)
        return TicketRow(*rows[0]) if rows else None

    async def _fact(self, name: str) -> str:
        [(value,)] = await self._store.select("SELECT value FROM facts WHERE name = ?", name)
        return str(value)


def _read_all(db: Reader) -> StoredCredentials:
    rows = []
    for description, digest, pepper_count in db.execute("SELECT description, digest, peppers FROM credentials", ()):
        rows.append(CredentialRow(msgspec.json.decode(description, type=Credential), digest, pepper_count))
    facts = dict(db.execute("SELECT name, value FROM facts", ()))
    return StoredCredentials(rows, version=facts["credentials"], pepper_fingerprint=facts["peppers"])
