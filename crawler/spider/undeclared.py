"""Names the fields that a spider yields and its `item_model` drops."""

from __future__ import annotations

import logging
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import AliasChoices, AliasPath, BaseModel

_MOST_NAMED = 20  # for one model, whose dicts may have data for keys

_named = WeakKeyDictionary[type[BaseModel], set[object]]()

log = logging.getLogger("crawler")


def note_dropped_fields(given: Any, made: Any) -> None:
    """Warn once of each key in `given` that `made`, or a model inside it, has no field for."""
    if isinstance(given, list) and isinstance(made, list):
        for pair in zip(given, made, strict=False):
            note_dropped_fields(*pair)
    elif isinstance(given, dict) and isinstance(made, BaseModel):
        model = type(made)
        fields, may_drop = _fields_by_key(model)
        for key, value in given.items():
            if key in fields:
                if isinstance(value, dict | list):
                    note_dropped_fields(value, getattr(made, fields[key]))
            elif not may_drop:
                _warn(model, key)


def _warn(model: type[BaseModel], key: object) -> None:
    named = _named.setdefault(model, set())
    if key not in named and len(named) < _MOST_NAMED:
        named.add(key)
        log.warning(
            'the items lose their field "%s", which the model %s does not declare; declare it, '
            'or set extra="allow" or extra="ignore" in the model\'s `model_config`',
            *(key, model.__name__),
        )


@lru_cache(maxsize=256)
def _fields_by_key(model: type[BaseModel]) -> tuple[dict[object, str], bool]:
    """Also whether the model has said what becomes of other keys, or may read them itself."""
    config, fields = model.model_config, dict[object, str]()
    for name, field in model.model_fields.items():
        alias = field.validation_alias
        if alias is None or config.get("validate_by_name"):
            fields[name] = name
        for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
            fields[choice.path[0] if isinstance(choice, AliasPath) else choice or name] = name
    validators = model.__pydantic_decorators__.model_validators.values()
    reads_keys = model.__pydantic_root_model__ or any(v.info.mode != "after" for v in validators)
    return fields, "extra" in config or reads_keys
