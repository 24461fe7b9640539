"""Where jobs are kept: one protocol, over SQLite, PostgreSQL and Redis."""
