"""The methods on offer, for `plugins list`."""

import inspect
import json
from itertools import groupby
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from adpatch.registry import KINDS, Registry
from adpatch.suite.method_options import option_fields


def catalogue(registry: Registry) -> list[dict[str, Any]]:
    return [
        {
            "kind": kind,
            "name": name,
            "origin": plugin.origin,
            "description": " ".join(inspect.cleandoc(method.__doc__ or "").partition("\n\n")[0].split()),
            "citation": method.citation,
            "options": [_option(option, field) for option, field in option_fields(method).items()],
        }
        for kind in KINDS
        for plugin in registry.plugins
        for name, method in sorted(plugin.methods[kind].items())
    ]


def as_text(methods: list[dict[str, Any]]) -> str:
    lines = []
    for kind, group in groupby(methods, key=lambda method: method["kind"]):
        lines += [f"{kind.capitalize()}s", ""]
        for method in group:
            details = [method["description"], method["citation"] and f"Cite: {method['citation']}"]
            for option in method["options"]:
                value = "(required)" if option["required"] else json.dumps(option["default"], ensure_ascii=False)
                choices = f"One of {', '.join(map(str, option['choices']))}." if option["choices"] else ""
                remark = f"{option['description']} {choices}".strip()
                details.append(f"{option['name']}: {value}" + (f"  # {remark}" if remark else ""))
            lines += [f"  {method['name']}  ({method['origin']})", *(f"    {line}" for line in details if line), ""]
    return "\n".join(lines).rstrip()


def _option(name: str, field: FieldInfo) -> dict[str, Any]:
    default = None if field.is_required() else field.get_default(call_default_factory=True, validated_data={})
    literals = [each for each in (field.annotation, *get_args(field.annotation)) if get_origin(each) is Literal]
    option = {
        "name": name,
        "required": field.is_required(),
        "default": default,
        "choices": [choice for literal in literals for choice in get_args(literal)],
        "description": " ".join((field.description or "").split()),
    }
    return to_jsonable_python(option, serialize_unknown=True)
