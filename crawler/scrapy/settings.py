"""Maps Scrapy's settings to ours, and turns off the components whose work our engine does."""

from __future__ import annotations

from typing import Any

from scrapy.settings import Settings

_TAKEN_OVER = {
    "DOWNLOADER_MIDDLEWARES_BASE": (
        "RobotsTxtMiddleware",
        "DownloadTimeoutMiddleware",
        "RetryMiddleware",
        "HttpCompressionMiddleware",
        "RedirectMiddleware",
        "CookiesMiddleware",
        "HttpProxyMiddleware",
        "HttpCacheMiddleware",
    ),
    "EXTENSIONS_BASE": (
        "TelnetConsole",
        "FeedExporter",
        "LogStats",
        "SpiderState",
        "AutoThrottle",
        "RemoteControl",
    ),
}


def take_over(settings: Settings) -> None:
    settings.set("TWISTED_REACTOR_ENABLED", False, "cmdline")
    for name, components in _TAKEN_OVER.items():
        for path in list(settings[name]):
            if path.rpartition(".")[2] in components:
                settings[name][path] = None


def translate(settings: Settings) -> dict[str, Any]:
    """The settings that the project has set, with our keys."""
    ours: dict[str, Any] = {"defaults": {}}
    if settings.getpriority("USER_AGENT"):
        ours["user_agent"] = settings["USER_AGENT"]
    if settings.getpriority("DOWNLOAD_DELAY"):
        delay = settings.getfloat("DOWNLOAD_DELAY")
        ours["defaults"]["rate"] = 1 / delay if delay else "unlimited"
    return ours
