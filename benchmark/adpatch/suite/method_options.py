"""Finds each arm's methods among the plugins, and checks their options."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import NoneType
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from adpatch.contracts import Method
from adpatch.errors import InputError, OptionError
from adpatch.registry import KINDS, Registry, plugin
from adpatch.suite.messages import explain
from adpatch.suite.reader import Unquoted
from adpatch.suite.settings import MethodChoice, Suite, Tuned


def resolve_methods(suite: Suite, registry: Registry) -> Suite:
    """The suite with every option filled in, and paths among them absolute."""
    problems: list[str] = []
    arms = {}
    for name, arm in suite.arms.items():
        resolved: dict[str, Any] = {}
        for kind in KINDS:
            try:
                resolved[kind] = _resolve(suite, registry, kind, getattr(arm, kind), ("arms", name, kind))
            except InputError as error:
                problems += error.problems
        try:
            resolved["per_repeat"] = {
                repeat: resolve_tuned(suite, registry, name, tuned, ("arms", name, "per_repeat", str(repeat)))
                for repeat, tuned in arm.per_repeat.items()
                if resolved.keys() >= KINDS.keys()
            }
        except InputError as error:
            problems += error.problems
        arms[name] = arm.model_copy(update=resolved)
    if problems:
        raise InputError(*problems)
    return suite.model_copy(update={"arms": arms})


def resolve_tuned(suite: Suite, registry: Registry, name: str, tuned: Tuned, key: tuple[str, ...]) -> Tuned:
    """Checked changes to an arm, with their options as `resolve_methods` gives them. `key` is where they stand."""
    arm, methods = suite.arms[name], {}
    if "pretraining" in tuned.changes and not arm.pretraining:
        raise InputError(
            f"{suite.where(*key, 'pretraining')}: '{name}' does not pre-train; give it `pretraining: {{}}`"
        )
    for kind in tuned.changes.keys() & KINDS.keys():
        given = tuned.changes[kind]
        if "name" in given:
            raise InputError(f"{suite.where(*key, kind, 'name')}: is no option; to choose a method, use `best_of`")
        own = _resolve(suite, registry, kind, getattr(arm, kind), ("arms", name, kind))
        options = _resolve(suite, registry, kind, own.model_copy(update=given), (*key, kind)).options
        methods[kind] = {
            each: value for each, value in options.items() if each in given or value != own.options.get(each)
        }
    return tuned.model_copy(update=methods)


def options_of(method: BaseModel) -> dict[str, Any]:
    """As plain values, from which a worker makes the method again."""
    return to_jsonable_python(_dump(method))


def _resolve(suite: Suite, registry: Registry, kind: str, choice: MethodChoice, key: tuple[str, ...]) -> MethodChoice:
    where = partial(suite.where, *key)
    try:
        _, method_class = registry.find(kind, choice.name)
        method = with_options(method_class, choice.options)
        survives = _survives_storing(method)
    except OptionError as error:
        raise InputError(f"{where(error.option)}: {error.message}") from error
    except ValidationError as error:
        raise InputError(*explain(error, method_class, choice.options, where)) from error
    except (Exception, SystemExit) as error:
        raise InputError(f"{where()}: {plugin.explain(error, choice.name)}") from error
    if not survives:
        raise InputError(
            f"{where()}: the options of '{choice.name}' change when they are validated again, as every worker does; "
            "let its validators only check, and convert values where they are used"
        )

    def existing(option: str, file: Path) -> Path:
        if not (file := suite.path(file, *key, option)).exists():
            raise InputError(f"{where(option)}: {file} does not exist")
        return file

    options = {option: _convert(value, Path, partial(existing, option)) for option, value in _dump(method).items()}
    return MethodChoice(name=choice.name, **to_jsonable_python(options))


def option_fields(method_class: type[Method]) -> dict[str, FieldInfo]:
    """A method's options, by the names that a suite gives them."""
    return {field.alias or name: field for name, field in method_class.model_fields.items()}


def with_options(method_class: type[Method], options: dict[str, Any]) -> Method:
    """The method, from options as the YAML reader gives them."""
    # Without a guess, an option of a loose type such as `dict[str, Any]` would take `false` and `1e-4` for text.
    text = {name for name, field in option_fields(method_class).items() if _is_text(field.annotation)}
    guessed = {name: _convert(value, Unquoted, Unquoted.guess) for name, value in options.items() if name not in text}
    return method_class.model_validate(options | guessed)


def _is_text(annotation: Any) -> bool:
    if arguments := get_args(annotation):
        return all(map(_is_text, arguments))
    return annotation in (str, Path, NoneType, ...) or isinstance(annotation, str)


def _survives_storing(method: BaseModel) -> bool:
    try:
        return dict(type(method).model_validate(options_of(method))) == dict(method)
    except ValidationError:
        return False


def _dump(method: BaseModel) -> dict[str, Any]:
    return _convert(method.model_dump(by_alias=True, round_trip=True), (), None)


def _convert(value: Any, kind: Any, function: Callable[[Any], Any] | None) -> Any:
    """`value` with the function applied to every item of a kind, and its sets in an order that keys can rely on."""
    if isinstance(value, dict):
        return {key: _convert(item, kind, function) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple):
        return [_convert(item, kind, function) for item in value]
    return function(value) if function and isinstance(value, kind) else value
