"""Where jobs are kept: one protocol, over SQLite and Redis."""
