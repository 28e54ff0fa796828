"""The schema, as the migrations that build it. A released migration never changes: add another.

Each migration is a tuple of statements that commit together, in SQL that both databases understand. The modules in
`tables/` and `cluster/` say what their tables are for. Some conventions:

- A column whose name ends in `_us` is a time, in microseconds since the Unix epoch.
- A flag is an INTEGER, 0 or 1, and a structure is TEXT that holds JSON.
- `thread_id` is a session's id on the wire. `sessions.id` is a random number that no client sees.
- `runs.plan` holds the run's spec.
- `events.sequence` counts within a session, and `events.turn_sequence` within a run.
- A delta is an event that holds a piece of streamed text.
"""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE projects (
            id TEXT PRIMARY KEY,
            path TEXT NOT NULL UNIQUE,
            created_us BIGINT NOT NULL,
            trusted TEXT,
            settings TEXT
        )""",
        """CREATE TABLE allowances (
            project_id TEXT NOT NULL,
            digest TEXT NOT NULL,
            allowance TEXT NOT NULL,
            PRIMARY KEY (project_id, digest)
        )""",
        """CREATE TABLE sessions (
            id BIGINT PRIMARY KEY,
            project_id TEXT NOT NULL,
            thread_id TEXT NOT NULL,
            title TEXT NOT NULL,
            created_us BIGINT NOT NULL,
            updated_us BIGINT NOT NULL,
            listed INTEGER NOT NULL,
            is_open INTEGER NOT NULL,
            forked_from TEXT,
            bound_alias TEXT,
            bound_mode TEXT,
            worktree TEXT,
            alias TEXT,
            model TEXT,
            turns INTEGER NOT NULL,
            last_status TEXT,
            last_error TEXT,
            usage TEXT NOT NULL,
            context_tokens BIGINT NOT NULL,
            context_size BIGINT,
            root_id BIGINT,
            node TEXT,
            search_text TEXT NOT NULL,
            UNIQUE (project_id, thread_id)
        )""",
        "CREATE INDEX sessions_by_age ON sessions (project_id, updated_us) WHERE listed = 1",
        "CREATE INDEX sessions_by_root ON sessions (root_id) WHERE root_id IS NOT NULL",
        """CREATE TABLE runs (
            id TEXT PRIMARY KEY,
            plan TEXT NOT NULL,
            created_us BIGINT NOT NULL,
            status TEXT NOT NULL,
            first_sequence BIGINT NOT NULL,
            number INTEGER,
            started_us BIGINT,
            ended_us BIGINT,
            undone TEXT,
            parent_id TEXT,
            deadline_us BIGINT,
            actor TEXT NOT NULL,
            reason TEXT,
            usage TEXT NOT NULL,
            session_id BIGINT NOT NULL,
            project_id TEXT NOT NULL,
            pruned INTEGER NOT NULL DEFAULT 0
        )""",
        "CREATE INDEX runs_by_number ON runs (session_id, number)",
        "CREATE INDEX runs_by_age ON runs (created_us, id)",
        "CREATE INDEX runs_by_project ON runs (project_id, created_us, id)",
        "CREATE INDEX runs_unfinished ON runs (session_id) WHERE ended_us IS NULL",
        "CREATE INDEX runs_unpruned ON runs (ended_us) WHERE pruned = 0",
        """CREATE TABLE events (
            session_id BIGINT NOT NULL,
            sequence BIGINT NOT NULL,
            turn_sequence INTEGER NOT NULL,
            run_id TEXT NOT NULL,
            kind TEXT NOT NULL,
            is_delta INTEGER NOT NULL,
            created_us BIGINT NOT NULL,
            actor TEXT NOT NULL,
            payload TEXT NOT NULL,
            PRIMARY KEY (session_id, sequence)
        )""",
        "CREATE UNIQUE INDEX events_by_run ON events (run_id, turn_sequence) WHERE is_delta = 0",
        """CREATE TABLE attachments (
            session_id BIGINT NOT NULL,
            id TEXT NOT NULL,
            project_id TEXT NOT NULL,
            name TEXT NOT NULL,
            mime TEXT NOT NULL,
            size INTEGER NOT NULL,
            created_us BIGINT NOT NULL,
            revision TEXT,
            PRIMARY KEY (session_id, id)
        )""",
        """CREATE TABLE attachment_parts (
            session_id BIGINT NOT NULL,
            id TEXT NOT NULL,
            start INTEGER NOT NULL,
            created_us BIGINT NOT NULL,
            data BYTEA NOT NULL,
            PRIMARY KEY (session_id, id, start)
        )""",
        """CREATE TABLE credentials (
            id TEXT PRIMARY KEY,
            digest TEXT NOT NULL,
            peppers INTEGER NOT NULL,
            description TEXT NOT NULL
        )""",
        """CREATE TABLE tickets (
            digest TEXT PRIMARY KEY,
            expires_us BIGINT NOT NULL,
            credential_id TEXT,
            taker TEXT
        )""",
        "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        "INSERT INTO facts VALUES ('credentials', ''), ('peppers', '')",
        """CREATE TABLE audit (
            id BIGINT NOT NULL,
            is_read INTEGER NOT NULL,
            subject TEXT,
            via TEXT NOT NULL,
            operation TEXT NOT NULL,
            project_id TEXT,
            outcome TEXT NOT NULL,
            count INTEGER NOT NULL
        )""",
        "CREATE INDEX audit_by_age ON audit (is_read, id)",
        """CREATE TABLE spending (
            project_id TEXT NOT NULL,
            day TEXT NOT NULL,
            model TEXT NOT NULL,
            tokens BIGINT NOT NULL,
            cost_usd DOUBLE PRECISION,
            PRIMARY KEY (day, project_id, model)
        )""",
        """CREATE TABLE schedules (
            id TEXT PRIMARY KEY,
            project_id TEXT NOT NULL,
            created_us BIGINT NOT NULL,
            next_us BIGINT,
            definition TEXT NOT NULL
        )""",
        "CREATE INDEX schedules_by_time ON schedules (next_us)",
        """CREATE TABLE slots (
            schedule_id TEXT NOT NULL,
            at_us BIGINT NOT NULL,
            outcome TEXT NOT NULL,
            run_id TEXT,
            detail TEXT,
            PRIMARY KEY (schedule_id, at_us)
        )""",
        """CREATE TABLE announcements (
            position BIGINT PRIMARY KEY,
            project_id TEXT NOT NULL,
            run_id TEXT NOT NULL,
            turn_sequence INTEGER NOT NULL,
            kind TEXT NOT NULL,
            actor TEXT NOT NULL,
            created_us BIGINT NOT NULL,
            status TEXT NOT NULL,
            reason TEXT
        )""",
        "CREATE TABLE cursors (consumer TEXT, lane TEXT, position BIGINT NOT NULL, PRIMARY KEY (consumer, lane))",
        """CREATE TABLE deliveries (
            consumer TEXT NOT NULL,
            lane TEXT NOT NULL,
            position BIGINT NOT NULL,
            status TEXT NOT NULL,
            attempts INTEGER NOT NULL,
            result TEXT NOT NULL,
            at_us BIGINT NOT NULL,
            PRIMARY KEY (position, consumer, lane)
        )""",
        """CREATE TABLE receipts (
            digest TEXT PRIMARY KEY,
            session TEXT NOT NULL,
            created_us BIGINT NOT NULL,
            request TEXT NOT NULL,
            result TEXT NOT NULL
        )""",
        "CREATE INDEX receipts_by_age ON receipts (created_us)",
        # Only a cluster uses the tables below. Deleting a node's row deletes its writer, reach, claims and calls.
        """CREATE TABLE nodes (
            id TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            version TEXT NOT NULL,
            started_us BIGINT NOT NULL,
            max_runs INTEGER NOT NULL,
            runs INTEGER NOT NULL,
            expires_us BIGINT NOT NULL
        )""",
        "CREATE TABLE writers (node_id TEXT PRIMARY KEY REFERENCES nodes ON DELETE CASCADE, commits BIGINT NOT NULL)",
        """CREATE TABLE reach (
            project_id TEXT NOT NULL,
            node_id TEXT NOT NULL REFERENCES nodes ON DELETE CASCADE,
            PRIMARY KEY (project_id, node_id)
        )""",
        """CREATE TABLE claims (
            project_id TEXT NOT NULL,
            name TEXT NOT NULL,
            node_id TEXT NOT NULL REFERENCES nodes ON DELETE CASCADE,
            PRIMARY KEY (project_id, name)
        )""",
        """CREATE TABLE undo_records (
            id TEXT PRIMARY KEY,
            root TEXT NOT NULL,
            use TEXT NOT NULL,
            changed_us BIGINT NOT NULL,
            project_id TEXT NOT NULL,
            thread_id TEXT NOT NULL,
            node TEXT NOT NULL
        )""",
        """CREATE TABLE calls (
            id TEXT PRIMARY KEY,
            node_id TEXT NOT NULL REFERENCES nodes ON DELETE CASCADE,
            asked_id TEXT NOT NULL,
            request TEXT NOT NULL,
            reply TEXT
        )""",
    ),
)
