"""Stores the values of `meta` and `cb_kwargs` as data, and gives them back the same.

A value is packed as readable JSON, and a shape that says which parts of it stand for other types.
The two are kept apart, so no dict can be mistaken for anything else, and plain JSON has no shape.
The names of the kinds, and what each stores, are part of the job format.
"""

from __future__ import annotations

import dataclasses
import inspect
import math
import re
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyUrl, BaseModel
from pydantic_core import TzInfo

from crawler.model.errors import one_line

# None for plain JSON, a dict for the parts of a list or dict that are not, and otherwise
# [kind, class name, shape of the content, packed details].
Shape = Any

_SURROGATE = re.compile("[\ud800-\udfff]")
_ALWAYS_PLAIN = frozenset({int, bool, type(None)})
_FACTORIES = {one.__name__: one for one in (list, set, dict, int, float, str)}


@dataclasses.dataclass(frozen=True, slots=True)
class Kind:
    """How one sort of value is stored.

    `split` gives a value's content, which dead letters show, and the details that they do not.
    Both may hold values of any kind. `join` is given the class, the content and the details.
    `covers` is the one class of this kind, or a test of users' own classes.
    """

    name: str
    covers: type | Callable[[type], bool]
    split: Callable[[Any], tuple[Any, Any]]
    join: Callable[[Any, Any, Any], Any]


class StoredPlain:
    """Marks a subclass of dict or list that is stored as the plain one that `copy()` gives."""


class Refused(TypeError):
    """A value would not come back the same. Its path is filled in on the way out."""

    path = ""


class NotRestored(Exception):
    """A stored value does not fit the program that is running."""


_BY_NAME: dict[str, Kind] = {}
_BY_CLASS: dict[type, Kind] = {}


def add_kind(kind: Kind) -> None:
    _BY_NAME[kind.name] = kind
    if isinstance(kind.covers, type):
        _BY_CLASS[kind.covers] = kind


def pack(value: Any, where: str) -> tuple[Any, Shape]:
    try:
        return _pack(value)
    except Refused as why:
        raise TypeError(
            f"{where}{why.path} would not come back the same from the job: {why}"
        ) from None
    except RecursionError:
        raise TypeError(f"{where} holds itself, or is nested too deeply to store") from None


def unpack(data: Any, shape: Shape, where: str) -> Any:
    """A new copy of the value that was packed."""
    try:
        return _unpack(data, shape)
    except Exception as error:
        why = error if isinstance(error, NotRestored) else one_line(error)
        raise NotRestored(f"Its {where} cannot be restored: {why}") from None


def copied(value: Any, where: str) -> Any:
    """A deep copy, as it would come back from the job."""
    data, shape = pack(value, where)
    if shape is None:
        return data
    try:
        return _unpack(data, shape)
    except Exception as error:
        why = one_line(error)
        raise TypeError(f"{where} would not come back the same from the job: {why}") from None


def _pack(value: Any) -> tuple[Any, Shape]:
    cls = type(value)
    if cls is dict or cls is list:
        data, shapes = value.copy(), {}
        for key, inner in value.items() if cls is dict else enumerate(value):
            if cls is dict and (type(key) is not str or (not key.isascii() and _pack(key)[1])):
                break  # JSON has no such key
            if type(inner) in _ALWAYS_PLAIN or (type(inner) is str and inner.isascii()):
                continue
            try:
                data[key], shape = _pack(inner)
            except Refused as why:
                why.path = f"[{key!r}]{why.path}"
                raise
            if shape:
                shapes[str(key)] = shape
        else:
            return data, shapes or None
    elif cls is str:
        if not _SURROGATE.search(value):
            return value, None
    elif cls in _ALWAYS_PLAIN or (cls is float and math.isfinite(value)):
        return value, None
    elif issubclass(cls, StoredPlain):
        return _pack(value.copy())
    kind, name = (_BY_CLASS[cls], None) if cls in _BY_CLASS else _own_kind(cls)
    content, details = kind.split(value)
    data, shape = _pack(content)
    return data, [kind.name, name, shape, list(_pack(details))]


def _unpack(data: Any, shape: Shape) -> Any:
    if shape is None:
        if type(data) is dict or type(data) is list:
            data = data.copy()
            for key, inner in data.items() if type(data) is dict else enumerate(data):
                if type(inner) is dict or type(inner) is list:
                    data[key] = _unpack(inner, None)
        return data
    if type(shape) is dict:
        if type(data) is dict:
            return {key: _unpack(inner, shape.get(key)) for key, inner in data.items()}
        return [_unpack(inner, shape.get(str(index))) for index, inner in enumerate(data)]
    kind_name, name, inner, details = shape
    if not (kind := _BY_NAME.get(kind_name)):
        raise NotRestored(f"this program does not store values of the kind {kind_name}")
    cls: Any = kind.covers
    if not isinstance(cls, type):
        cls = loaded_class(name)
        if cls is None or not kind.covers(cls):
            raise NotRestored(
                f"the program has loaded no {kind.name} {name.replace(':', '.')}; bring that "
                "class back, or import it at the top of the spider's file, and replay"
            )
    return kind.join(cls, _unpack(data, inner), _unpack(*details))


def _own_kind(cls: type) -> tuple[Kind, str]:
    for kind in _BY_NAME.values():
        if not isinstance(kind.covers, type) and kind.covers(cls):
            name = f"{cls.__module__}:{cls.__qualname__}"
            if loaded_class(name) is not cls:
                raise Refused(
                    f"{cls.__name__} cannot be found by its name; define it at the top of a module"
                )
            return kind, name
    raise Refused(
        f"it is a {cls.__name__}; use JSON values, dates, times, decimals, bytes, tuples, sets, "
        "enums, UUIDs, dataclasses or pydantic models"
    )


def loaded_class(name: str) -> type | None:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        # Not getattr, because a module's __getattr__ may import.
        found = inspect.getattr_static(found, part, None)
    return found if issubclass(type(found), type) else None


def _split_time(value: datetime | time) -> tuple[str, Any]:
    zone: Any = value.tzinfo
    if type(zone) is ZoneInfo and zone.key:
        zone = zone.key
    elif type(zone) in (timezone, TzInfo):
        offset, name = zone.utcoffset(None), zone.tzname(None)
        is_named = type(zone) is timezone and name != timezone(offset).tzname(None)
        zone = [offset, name] if is_named else [offset]
    elif zone is not None:
        raise Refused(f"its zone is a {type(zone).__name__}; use ZoneInfo(name) or timezone")
    return value.isoformat(), [zone, value.fold]


def _join_time(cls: Any, text: str, details: Any) -> Any:
    zone, fold = details
    zone = ZoneInfo(zone) if isinstance(zone, str) else zone and timezone(*zone)
    return cls.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _split_mapping(value: dict[Any, Any]) -> tuple[dict[str, Any], list[Any]]:
    # Under their keys as text, so that a letter can mask the secret ones.
    content: dict[str, Any] = {}
    for key, inner in value.items():
        label = str(_pack(key)[0])
        content[f"{label} ({len(content)})" if label in content else label] = inner
    if len(content) != len(value):
        raise Refused("two of its keys read the same")
    return content, list(value)


def _join_mapping(cls: Any, content: dict[str, Any], keys: list[Any]) -> Any:
    return cls(dict(zip(keys, content.values(), strict=True)))


def _split_defaultdict(value: defaultdict[Any, Any]) -> tuple[Any, str]:
    for name, factory in _FACTORIES.items():
        if value.default_factory is factory:
            return dict(value), name
    raise Refused(f"a defaultdict's default must be one of {', '.join(_FACTORIES)}")


def _split_enum(value: Enum) -> tuple[Any, None]:
    return value.value if isinstance(value, Flag) else value.name, None


def _join_enum(cls: Any, content: Any, _: None) -> Any:
    if issubclass(cls, Flag):
        return cls(content)
    if content not in cls.__members__:
        raise NotRestored(f"{cls.__name__} no longer has the member {content}")
    return cls[content]


def _is_dataclass(cls: type) -> bool:
    # A built-in base, such as list, has contents that are no attributes.
    bases = cls.__mro__[:-1]
    return dataclasses.is_dataclass(cls) and all(one.__module__ != "builtins" for one in bases)


def attributes(value: Any) -> dict[str, Any]:
    """All that an object holds, in slots or not."""
    state: Any = object.__getstate__(value)
    held, slots = state if isinstance(state, tuple) else (state, None)
    return {k: v for k, v in ((held or {}) | (slots or {})).items() if k != "__orig_class__"}


def with_attributes(cls: Any, content: dict[str, Any]) -> Any:
    """An object made without `__init__`, which has already done its work on these values."""
    value = object.__new__(cls)
    for name, inner in content.items():
        object.__setattr__(value, name, inner)
    return value


def _join_dataclass(cls: Any, content: dict[str, Any], _: None) -> Any:
    for field in dataclasses.fields(cls):
        if field.name in content:
            continue
        if field.default_factory is not dataclasses.MISSING:
            content[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            content[field.name] = field.default
        elif field.init:
            raise NotRestored(f"{cls.__name__}.{field.name} is new, and needs a default")
    return with_attributes(cls, content)


def _split_model(value: BaseModel) -> tuple[dict[str, Any], Any]:
    extra = value.__pydantic_extra__
    details = [sorted(value.model_fields_set), extra and list(extra), value.__pydantic_private__]
    return vars(value) | (extra or {}), details


def _join_model(cls: Any, content: dict[str, Any], details: Any) -> Any:
    # Not validated again, because a validator may change a value each time that it runs.
    given, extra, private = details
    extra = extra and {name: content.pop(name) for name in extra}
    for name, field in cls.model_fields.items():
        if name not in content:
            if field.is_required():
                raise NotRestored(f"{cls.__name__}.{name} has no value, and needs a default")
            content[name] = field.get_default(call_default_factory=True, validated_data=content)
    state = {"__pydantic_fields_set__": set(given), "__pydantic_private__": private}
    return with_attributes(cls, state | {"__pydantic_extra__": extra, "__dict__": content})


def _simple(name: str, covers: Any, split: Callable[[Any], Any], join: Any = None) -> Kind:
    """A kind with no details, which by default its class makes from the content."""
    return Kind(
        name, covers, lambda value: (split(value), None), lambda cls, data, _: (join or cls)(data)
    )


for _kind in (
    _simple("float", float, repr),
    _simple("decimal", Decimal, str),
    _simple("uuid", UUID, str),
    _simple("tuple", tuple, list),
    _simple("set", set, list),
    _simple("frozenset", frozenset, list),
    _simple("date", date, date.isoformat, date.fromisoformat),
    _simple("bytes", bytes, lambda raw: raw.decode("latin-1"), lambda text: text.encode("latin-1")),
    _simple(
        "str",  # with surrogate escapes, which JSON cannot hold
        str,
        lambda text: text.encode("unicode_escape").decode(),
        lambda text: text.encode().decode("unicode_escape"),
    ),
    _simple("URL class", lambda cls: issubclass(cls, AnyUrl), str),
    Kind("datetime", datetime, _split_time, _join_time),
    Kind("time", time, _split_time, _join_time),
    Kind(
        "timedelta",
        timedelta,
        lambda span: (str(span), [span.days, span.seconds, span.microseconds]),
        lambda cls, _, parts: cls(*parts),
    ),
    Kind("dict", dict, _split_mapping, _join_mapping),
    Kind("OrderedDict", OrderedDict, _split_mapping, _join_mapping),
    Kind("Counter", Counter, _split_mapping, _join_mapping),
    Kind(
        "defaultdict",
        defaultdict,
        _split_defaultdict,
        lambda cls, content, name: cls(_FACTORIES[name], content),
    ),
    Kind("enum", lambda cls: issubclass(cls, Enum), _split_enum, _join_enum),
    Kind(
        "named tuple",
        lambda cls: issubclass(cls, tuple) and hasattr(cls, "_fields"),
        lambda value: (value._asdict(), None),
        lambda cls, content, _: tuple.__new__(
            cls, [(cls._field_defaults | content)[name] for name in cls._fields]
        ),
    ),
    Kind("dataclass", _is_dataclass, lambda value: (attributes(value), None), _join_dataclass),
    Kind("model", lambda cls: issubclass(cls, BaseModel), _split_model, _join_model),
):
    add_kind(_kind)
