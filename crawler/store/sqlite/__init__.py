"""Jobs in SQLite files."""
