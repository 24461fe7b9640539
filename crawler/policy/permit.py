"""Leave to send one request."""

from crawler.policy.gate import Permit

__all__ = ["Permit"]
