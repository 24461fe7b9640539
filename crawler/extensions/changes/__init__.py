"""Runs that repeat: what was added, changed and removed since the last one."""
