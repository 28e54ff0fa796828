"""The table `projects`, and `allowances`: what the user always allows in each project."""

import msgspec

from synapse.contract.values import new_id, now_us
from synapse.store.database import Reader, Statement, digest
from synapse.store.tables.rows import ProjectRow


def add(path: str) -> Statement:
    """Add a project, unless another request or node has just added one at that path."""
    sql = "INSERT INTO projects (id, path, created_us) VALUES (?, ?, ?) ON CONFLICT (path) DO NOTHING"
    return sql, [(new_id(), path, now_us())]


def trust(project_id: str, fingerprint: str | None) -> Statement:
    return "UPDATE projects SET trusted = ? WHERE id = ?", [(fingerprint, project_id)]


def find(db: Reader, project_id: str) -> ProjectRow | None:
    found = _select(db, "WHERE id = ?", project_id)
    return found[0] if found else None


def find_at(db: Reader, path: str) -> ProjectRow | None:
    found = _select(db, "WHERE path = ?", path)
    return found[0] if found else None


def page(db: Reader, limit: int, offset: int) -> tuple[list[ProjectRow], int]:
    [(total,)] = db.execute("SELECT COUNT(*) FROM projects", ())
    return _select(db, "ORDER BY created_us, id LIMIT ? OFFSET ?", limit, offset), total


def _select(db: Reader, clause: str, *parameters: object) -> list[ProjectRow]:
    rows = db.execute(f"SELECT id, path, created_us, trusted, settings FROM projects {clause}", parameters)
    return [ProjectRow(*row) for row in rows]


def allow(project_id: str, tool: str, subject: str) -> Statement:
    """Add an allowance. Its key is a digest, because a subject can be too long for an index."""
    sql = "INSERT INTO allowances (project_id, digest, allowance) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    allowance = msgspec.json.encode((tool, subject)).decode()
    return sql, [(project_id, digest(tool, subject), allowance)]


def allowances(db: Reader, project_id: str) -> set[tuple[str, str]]:
    rows = db.execute("SELECT allowance FROM allowances WHERE project_id = ?", (project_id,))
    return {msgspec.json.decode(allowance, type=tuple[str, str]) for (allowance,) in rows}
