"""Which request may go now, and what becomes of it afterwards. It calls the rules in order."""

from crawler.scheduler.scheduler import Scheduler

__all__ = ["Scheduler"]
