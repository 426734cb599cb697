"""Turns pydantic's errors into messages that name the line, the cause and the way out."""

from collections.abc import Callable, Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from adpatch.errors import did_you_mean
from adpatch.suite.reader import Key

WORDING = {
    "missing": "is required; add it",
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "model_attributes_type": "must be a mapping of keys to values",
    "list_type": "must be a list, such as [a, b]",
    "tuple_type": "must be a list, such as [a, b]",
    "string_pattern_mismatch": "is not a usable name; use letters, digits, spaces, '-' and '_'",
}


def explain(error: ValidationError, model: type[BaseModel], values: Any, where: Callable[..., str]) -> list[str]:
    """`where(*key)` starts a message about a key of `values`."""
    messages: dict[Key, str] = {}
    for item in error.errors():
        kind = item["type"]
        key = _key_in(values, item["loc"]) + (item["loc"][-1:] if kind == "missing" else ())
        if kind == "extra_forbidden":
            message = f"unknown key; {did_you_mean(str(key[-1]), _known(model, item['loc'][:-1]) - {key[-1]})}"
        elif kind == "value_error":
            message = item["msg"].removeprefix("Value error, ")
        elif kind == "union_tag_invalid":
            kinds = item["ctx"]["expected_tags"].replace("'", "").split(", ")
            key, message = (*key, "kind"), f"unknown kind; {did_you_mean(item['ctx']['tag'], kinds)}"
        else:
            found = "nothing" if item["input"] is None else f"{item['input']!r:.60}"
            message = WORDING.get(kind) or f"{item['msg'].replace('Input should', 'must')} (found {found})"
        if key not in messages:  # a union complains once for each of its members
            messages[key] = message
        elif kind == "literal_error":
            messages[key] += f"; or write {item['ctx']['expected']}"
    return [f"{where(*key)}: {message}" for key, message in messages.items()]


def _key_in(values: Any, location: Key) -> Key:
    """The location without pydantic's own steps, such as the member of a union."""
    key: list[str | int] = []
    for step in location:
        if isinstance(values, dict) and str(step) in values:
            step = str(step)
        elif not (isinstance(values, list) and isinstance(step, int) and step < len(values)):
            continue
        key.append(step)
        values = values[step]
    return tuple(key)


def _known(model: type[BaseModel], location: Key) -> set[str]:
    models, steps = [model], iter(location)
    for step in steps:
        fields = [each.model_fields[str(step)] for each in models if step in each.model_fields]
        models = [inner for field in fields for inner in _models(field.annotation)] or models
        if any(get_origin(field.annotation) is dict for field in fields):
            next(steps, None)  # a name of the user's, and an arm may well be called `augment`
    return {name for each in models for name in each.model_fields}


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)
