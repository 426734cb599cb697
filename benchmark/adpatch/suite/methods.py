"""Finds each arm's methods among the plugins, and checks their options."""

from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from adpatch.errors import InputError, OptionError
from adpatch.registry import Registry
from adpatch.suite.layering import METHODS
from adpatch.suite.messages import explain
from adpatch.suite.model import MethodChoice, Suite


def resolve_methods(suite: Suite, registry: Registry) -> Suite:
    """The suite with every option filled in, and paths among them absolute."""
    problems: list[str] = []
    arms = {}
    for name, arm in suite.arms.items():
        resolved = {}
        for kind in METHODS:
            choice = getattr(arm, kind)
            try:
                resolved[kind] = _resolve(suite, registry, kind, choice, ("arms", name, kind))
                for repeat, tuned in arm.per_repeat.items() if kind == "network" else ():
                    varied = choice.model_copy(update=tuned.network)
                    _resolve(suite, registry, kind, varied, ("arms", name, "per_repeat", str(repeat), kind))
            except InputError as error:
                problems += error.problems
        arms[name] = arm.model_copy(update=resolved)
    if problems:
        raise InputError(*problems)
    return suite.model_copy(update={"arms": arms})


def _resolve(suite: Suite, registry: Registry, kind: str, choice: MethodChoice, key: tuple[str, ...]) -> MethodChoice:
    where = partial(suite.where, *key)
    try:
        _, method_class = registry.find(kind, choice.name)
        method = method_class.model_validate(choice.options)
    except OptionError as error:
        raise InputError(f"{where(error.option)}: {error.message}") from error
    except ValidationError as error:
        raise InputError(*explain(error, method_class, choice.options, where)) from error
    options = method.model_dump(mode="json", by_alias=True)
    for option, value in method:
        if files := files_among(value):
            absolute = [suite.path(file, *key, option) for file in files]
            if lost := [str(file) for file in absolute if not file.exists()]:
                raise InputError(f"{where(option)}: {lost[0]} does not exist")
            if isinstance(value, Path | list | tuple):
                options[option] = str(absolute[0]) if isinstance(value, Path) else list(map(str, absolute))
    return MethodChoice(name=choice.name, **options)


def files_among(value: Any) -> list[Path]:
    """The paths in an option, or in all of a method's options."""
    if isinstance(value, BaseModel):
        return [file for _, option in value for file in files_among(option)]
    return [item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, Path)]
