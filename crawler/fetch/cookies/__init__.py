"""Cookies: their rules, and the jar that keeps them with the job."""
