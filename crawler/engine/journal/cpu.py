"""Whether the process has CPU to spare."""

from __future__ import annotations

_SATURATED = 0.8  # of one core; commits and a shared machine take the rest
_SPAN = 0.25  # seconds, since any short burst of work fills a core


class CpuMeter:
    def __init__(self, now: float, cpu_time: float) -> None:
        self._since, self._cpu_time = now, cpu_time
        self._is_saturated = False

    def is_saturated(self, now: float, cpu_time: float) -> bool:
        """Whether the process kept a core busy over the last whole span."""
        if (span := now - self._since) >= _SPAN:
            self._is_saturated = cpu_time - self._cpu_time >= _SATURATED * span
            self._since, self._cpu_time = now, cpu_time
        return self._is_saturated
