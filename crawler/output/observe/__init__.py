"""A job's figures, for people and for programs."""
