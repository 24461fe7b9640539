"""The SQL of a job, which SQLite and PostgreSQL share."""
