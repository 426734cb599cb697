"""The `schema` command."""

import json


def schema() -> None:
    """Print the JSON Schema of suites, with the options of every installed method."""
    from adpatch.registry import Registry
    from adpatch.suite.schema import suite_schema

    print(json.dumps(suite_schema(Registry()), indent=1))
