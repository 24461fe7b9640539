"""Jobs in SQL. SQLite is the database."""
