"""Reads one source of settings, and words its mistakes."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from crawler.config import models
from crawler.model import urls
from crawler.model.errors import UsageError, suggestion
from crawler.model.masking import mask_text
from crawler.model.text_files import open_text

KeyPath = tuple[str | int, ...]

MAX_FILE_SIZE = 8 * 2**20
_MAX_VALUES = 1_000_000  # a few YAML aliases can stand for billions

_SECTIONS: dict[str | int, type[models.Section]] = {
    "defaults": models.DomainSettings,
    "retry": models.RetrySettings,
    "breaker": models.BreakerSettings,
    "tls": models.TlsSettings,
    "proxies": models.ProxySettings,
    "browser": models.BrowserSettings,
    "expect": models.Expectations,
}
_SCRAPY_SETTINGS = {
    "download_delay": "defaults.rate",
    "download_timeout": "defaults.timeout",
    "concurrent_requests": "concurrency",
    "concurrent_requests_per_domain": "defaults.concurrency",
    "robotstxt_obey": "robots",
    "retry_times": "defaults.retry.max_attempts",
    "default_request_headers": "defaults.headers",
}
_FILE_KEYS = (
    ("cookies_file",),
    ("proxies", "file"),
    ("tls", "verify"),
    ("tls", "client_cert"),
    ("tls", "client_key"),
    ("browser", "path"),
)
_TEXT_KEYS = ("cookies_file", "user_agent", "client_key_password")
_TEXT_SECTIONS = ("headers", "cookies")
_YAML_TAG = "tag:yaml.org,2002:"
_GUESSED_TAGS = [_YAML_TAG + kind for kind in ("int", "float", "bool", "timestamp", "value")]
_OWN_NAMES = ("headers", "cookies", "fields")


@dataclass
class Layer:
    """Settings from one source: only the keys that it sets, checked."""

    source: str
    folder: Path = field(default_factory=Path)  # what its file names are relative to
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[KeyPath, int] = field(default_factory=dict)
    _values: int = 0

    def where(self, path: KeyPath) -> str:
        while path and path not in self.lines:
            path = path[:-1]
        return f"{self.source}:{self.lines[path]}" if path else self.source

    def load(self, raw: object) -> Layer:
        if not isinstance(raw, Mapping | None):
            raise UsageError(f"{self.source}: expected keys and values, such as `concurrency: 64`")
        self.data = self._tidy(raw or {}, ())
        try:
            models.Config.model_validate(self.data)
        except ValidationError as error:
            raise UsageError("\n".join(map(self._explain, error.errors()[:10]))) from None
        return self

    def _tidy(self, value: Any, path: KeyPath) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES or len(path) > 12:
            raise UsageError(f"{self.where(path)}: too many values, or nested too deeply")
        if isinstance(value, list | tuple):
            for index in range(len(value)):
                self._note(value, "item", index, (*path, index))
            return [self._tidy(inner, (*path, index)) for index, inner in enumerate(value)]
        if not isinstance(value, Mapping):
            if path[-2:] == ("tls", "verify") and isinstance(value, str):
                value = models.FLAGS.get(value.strip().lower(), value)
            is_file = path[-2:] in _FILE_KEYS and isinstance(value, str | Path)
            return str(self.folder / Path(value).expanduser()) if is_file else value
        tidy = {}
        for key, inner in value.items():
            name = str(key).strip()
            if path == ("domains",):
                with contextlib.suppress(ValueError):  # validation words it, with the line
                    name = urls.host_name(name)
            self._note(value, "key", key, (*path, name))
            if name in tidy:
                raise UsageError(f'{self.where((*path, name))}: "{name}" is there twice')
            if inner is None and path == ("domains",):
                inner = {}
            # A section whose keys are all commented out reads as null.
            if inner is not None or name not in (*_SECTIONS, *_OWN_NAMES, "domains", "urls"):
                tidy[name] = self._tidy(inner, (*path, name))
        return tidy

    def _note(self, container: Any, kind: str, key: Any, path: KeyPath) -> None:
        # Only YAML has positions, and not for keys that come from a merge.
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            self.lines[path] = getattr(container.lc, kind)(key)[0] + 1

    def _explain(self, fault: ErrorDetails) -> str:
        path = tuple(part for part in fault["loc"] if part != "[key]")
        if fault["type"] == "extra_forbidden":
            key, valid = str(path[-1]), _section_at(path[:-1]).model_fields
            inside = f" in {dotted(path[:-1])}" if path[:-1] else ""
            hint = suggestion(key, valid)
            if key.lower() in valid:
                hint = f'; our keys are in lower case, so write "{key.lower()}"'
            if len(path) == 1 and key.lower() in models.DomainSettings.model_fields:
                hint = '; it belongs under "defaults" or under a domain'
            if len(path) == 1 and key.lower() in _SCRAPY_SETTINGS:
                hint = f"; that is Scrapy's, and ours is {_SCRAPY_SETTINGS[key.lower()]}"
            return mask_text(f'{self.where(path)}: unknown key "{key}"{inside}{hint}')
        message = fault["msg"].removeprefix("Value error, ").replace("Input should", "this should")
        if fault["type"] in ("model_type", "dict_type"):
            message = "this should hold keys and values"
        return mask_text(f"{self.where(path)}: {dotted(path)}: {message}")


def _section_at(path: KeyPath) -> type[models.Section]:
    if not path:
        return models.Config
    return models.DomainSettings if path[:-1] == ("domains",) else _SECTIONS[path[-1]]


def dotted(path: KeyPath) -> str:
    return ".".join(f'"{part}"' if "." in str(part) else str(part) for part in path)


def file_layer(path: Path) -> Layer:
    with open_text(path, "the config") as file:
        content = file.read(MAX_FILE_SIZE + 1)
    if len(content) > MAX_FILE_SIZE:
        raise UsageError(f"{path} is larger than a config may be (8 MB)")
    return Layer(str(path), path.parent).load(_yaml(content, str(path)))


def option_layer(options: list[str]) -> Layer:
    """The `-s dotted.key=value` options."""
    data: dict[str, Any] = {}
    for option in options:
        key, equals, text = option.partition("=")
        if not equals:
            raise UsageError("-s takes key=value, such as -s defaults.rate=5")
        *sections, name = _key_path(key)
        inside = data
        for section in sections:
            inside = inside.setdefault(section, {})
            if not isinstance(inside, dict):
                raise UsageError(f"-s: {section} is given both a value and keys")
        is_text = name in _TEXT_KEYS or (sections and sections[-1] in _TEXT_SECTIONS)
        inside[name] = text if is_text else _yaml(text, f"-s {key}", name in _TEXT_SECTIONS)
    return Layer("-s").load(data)


def _key_path(key: str) -> list[str]:
    parts = [part.strip("\"' ") for part in key.split(".")]
    if parts[0] != "domains" or len(parts) < 3:
        return parts
    # The host name has dots of its own: it ends where the keys of a domain begin.
    nested = len(parts) > 3 and parts[-2].lower() in (*_SECTIONS, *_OWN_NAMES)
    keys = 2 if nested else 1
    return ["domains", ".".join(parts[1:-keys]), *parts[-keys:]]


@lru_cache(maxsize=1)  # a run reads its file twice: for the store, and with its spider's settings
def _yaml(content: str, source: str, is_text: bool = False) -> object:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    # The library's own messages quote the file, which may hold a password.
    try:
        root = (yaml := YAML()).compose(content)
        _keep_text(root, is_text, set())
        return root and yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = str(error.problem).partition(" with value")[0]
        if "'\\t'" in problem:
            problem = "a tab; indent with spaces"
        raise UsageError(f"{source}:{mark.line + 1}: not valid YAML: {problem}") from None
    except YAMLError:
        raise UsageError(f"{source} has a control character in it; save it as plain text") from None
    except (ValueError, TypeError, RecursionError):
        raise UsageError(f"{source}: not valid YAML: a value or key cannot be read") from None


def _keep_text(node: Any, is_text: bool, seen: set[tuple[int, bool]]) -> None:
    """Have keys, headers, cookies and passwords read as typed. To YAML, 01234 is a number."""
    if node is None or (id(node), is_text) in seen:  # an alias repeats a node
        return
    seen.add((id(node), is_text))
    if node.id == "scalar":
        if is_text and node.tag in _GUESSED_TAGS:
            node.tag = _YAML_TAG + "str"
    elif node.id == "sequence":
        for inner in node.value:
            _keep_text(inner, is_text, seen)
    else:
        for key, inner in node.value:
            _keep_text(key, True, seen)
            names = _TEXT_KEYS if inner.id == "scalar" else _TEXT_SECTIONS
            _keep_text(inner, is_text or key.value in names, seen)
