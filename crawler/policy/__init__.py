"""The rules. They do no I/O, and are told the time."""
