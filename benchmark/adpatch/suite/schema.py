"""The JSON Schema of suites, with which editors complete and check them."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from adpatch.registry import KINDS, Registry
from adpatch.suite.settings import Suite


def suite_schema(registry: Registry) -> dict[str, Any]:
    """Nothing is required, since any key may come from a parent, and a method may come from a plugin unknown here."""
    methods = {(kind, name): registry.find(kind, name)[1] for kind in KINDS for name in registry.names(kind)}
    models: list[type[BaseModel]] = [Suite, *methods.values()]
    references, schema = models_json_schema([(model, "validation") for model in models])
    definitions = schema["$defs"]
    for definition in definitions.values():
        definition.pop("required", None)
    for kind in KINDS:
        names = {"anyOf": [{"enum": registry.names(kind)}, {"type": "string"}]}
        rules = []
        for name in registry.names(kind):
            reference = references[methods[kind, name], "validation"]
            definitions[reference["$ref"].rpartition("/")[2]].setdefault("properties", {})["name"] = {"type": "string"}
            rules.append({"if": {"properties": {"name": {"const": name}}, "required": ["name"]}, "then": reference})
        with_options = {"type": "object", "properties": {"name": names}, "allOf": rules}
        definitions["Arm"]["properties"][kind] = {"anyOf": [names, with_options]}
    del definitions["MethodChoice"]
    suite = definitions.pop("Suite")
    tables = suite["properties"]["tables"]
    for table in tables["patternProperties"].values():
        table["anyOf"] = table.pop("oneOf")  # `kind` may be left out
        del table["discriminator"]
    suite["properties"]["rehearsal"] = {"$ref": "#", "description": suite["properties"]["rehearsal"]["description"]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **suite, "$defs": definitions}
