"""Answers from earlier runs, for `--cache`."""
