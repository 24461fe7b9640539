"""Recognises Scrapy's projects, spiders and settings without importing Scrapy."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Any

from crawler.config.models import Config
from crawler.model.errors import UsageError

REQUIREMENT = "scrapy>=2.13,<2.20"
_KNOWN_VERSIONS = re.compile(r"2\.1[3-9](?!\d)")


def project_folder() -> Path | None:
    """The nearest folder with a scrapy.cfg, from here upwards."""
    here = Path.cwd()
    return next((one for one in (here, *here.parents) if (one / "scrapy.cfg").is_file()), None)


def in_project() -> bool:
    return bool(os.environ.get("SCRAPY_SETTINGS_MODULE") or project_folder())


def is_scrapy_spider(kind: object) -> bool:
    base = getattr(sys.modules.get("scrapy"), "Spider", None)
    return bool(base and isinstance(kind, type) and issubclass(kind, base))


def is_bridge(spider: object) -> bool:
    """Whether it is the spider of ours that runs a Scrapy spider."""
    return type(spider).__module__ == "crawler.extensions.scrapy.bridge"


def class_name(spider: Any) -> str:
    """The name of the class that the user wrote."""
    return type(spider.spider if is_bridge(spider) else spider).__name__


def is_scrapy_setting(key: object) -> bool:
    return isinstance(key, str) and bool(re.fullmatch(r"[A-Z][A-Z0-9_]*", key))


def is_only_scrapys(key: str) -> bool:
    """One of our keys in capitals is left for the config to refuse. Scrapy would ignore it."""
    if key == "USER_AGENT":  # the one name that both have
        return True
    return is_scrapy_setting(key) and key.lower() not in Config.model_fields


def missing_extra() -> UsageError:
    return UsageError(f"a Scrapy spider needs the extra `scrapy`: pip install '{REQUIREMENT}'")


def need_extra() -> None:
    """Raises a `UsageError` unless a Scrapy that the bridge knows is installed."""
    from importlib import metadata, util

    if not util.find_spec("scrapy"):
        raise missing_extra()
    if not _KNOWN_VERSIONS.match(version := metadata.version("scrapy")):
        raise UsageError(
            f"Scrapy {version} is installed, and only 2.13 to 2.19 can run here: "
            f"pip install '{REQUIREMENT}'"
        )
