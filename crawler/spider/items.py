"""Validates what a callback yields, and turns it into JSON."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from decimal import Decimal
from pathlib import PurePath
from typing import Any

import msgspec
from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from crawler.model.decimals import marked
from crawler.spider.links import Links
from crawler.spider.selector.selection import Selector, SelectorList
from crawler.spider.undeclared import note_dropped_fields


class InvalidItem(Exception):
    """An item cannot be kept. The message names the field."""


class Wrapped(dict[str, Any]):
    """Carries another framework's item to the pipeline that takes it out."""

    __slots__ = ()

    def fields(self) -> dict[str, Any]:
        raise NotImplementedError


def is_item(value: object) -> bool:
    return isinstance(value, dict | BaseModel) or (
        dataclasses.is_dataclass(value) and not isinstance(value, type)
    )


async def outputs(result: Any) -> AsyncIterator[Any]:
    """What a call gave, with a request for each link."""
    async for output in as_given(result):
        for one in output if type(output) is Links else [output]:
            yield one


async def as_given(result: Any) -> AsyncIterator[Any]:
    """What a call gave, whether it yielded or returned, and whether or not it is async."""
    if inspect.isawaitable(result):
        result = await result
    if isinstance(result, AsyncIterable):
        async for output in result:
            yield output
    elif (
        isinstance(result, Iterable) and not isinstance(result, str | Links) and not is_item(result)
    ):
        for output in result:
            yield output
            # Under `yield from`, the rest of these would come here with nobody having seen them.
            if type(links := getattr(result, "gi_yieldfrom", None)) is Links:
                yield links
    else:
        yield result


def validated(item: Any, model: type[Any] | None) -> Any:
    """The item, or the model that it becomes."""
    try:
        if model and isinstance(item, dict):
            made = model.model_validate(item)
            note_dropped_fields(item, made)
            return made
        if isinstance(item, BaseModel) and not _sound(item):
            return type(item).model_validate(vars(item), by_name=True)
    except ValidationError as error:
        raise InvalidItem(describe(error)) from None
    return item


def _sound(item: BaseModel) -> bool:
    """Whether a model's fields are all there and of their types.

    Assignment and `model_construct` skip validation. Validating every model again is no
    remedy, because a validator that converts a value cannot be run on its own result.
    """
    try:
        item.model_dump(warnings="error")
    except PydanticSerializationError:
        return False
    return vars(item).keys() >= type(item).model_fields.keys()


def describe(error: ValidationError) -> str:
    faults = (f"{'.'.join(map(str, e['loc'])) or 'item'}: {e['msg']}" for e in error.errors())
    return f"{error.title}: {'; '.join(faults)}"


def encode_item(item: Any) -> str:
    try:
        return _encode(item).decode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidItem(f"{_faulty_field(item)}: {error}") from None


def _faulty_field(item: Any) -> str:
    for name, value in (item if isinstance(item, dict) else getattr(item, "__dict__", {})).items():
        try:
            _encode(value)
        except (TypeError, ValueError, RecursionError):
            return str(name)
    return "item"


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return _with_decimals(value.model_dump(mode="json"), value.model_dump())
    if isinstance(value, Selector | SelectorList):
        raise TypeError("it is a selection; call .get() or .getall() on it")
    if isinstance(value, msgspec.Raw):  # a marked decimal that is a key
        return msgspec.json.decode(value)
    if value is None:
        raise TypeError("None cannot be a key")
    if isinstance(value, PurePath | str):
        return str.__str__(str(value))
    return to_jsonable_python(value)


def _with_decimals(dumped: Any, typed: Any) -> Any:
    """A model's JSON values, with the decimals back that it has written as their plain text."""
    if isinstance(typed, Decimal):
        return typed if dumped == str(typed) else dumped
    if isinstance(dumped, dict) and isinstance(typed, dict):
        return {name: _with_decimals(one, typed.get(name)) for name, one in dumped.items()}
    if isinstance(dumped, list) and isinstance(typed, list | tuple) and len(dumped) == len(typed):
        return list(map(_with_decimals, dumped, typed))
    return dumped


_encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format=marked).encode
