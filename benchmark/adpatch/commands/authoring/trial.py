"""Runs the contract checks for `plugins test`."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from adpatch.commands.authoring.targets import Candidate, candidates
from adpatch.contracts import Method
from adpatch.errors import InputError, OptionError, did_you_mean
from adpatch.registry.plugin import explain
from adpatch.suite import messages
from adpatch.suite.layering import merge, read_setting
from adpatch.suite.method_options import with_options
from adpatch.suite.reader import Document
from adpatch.testing import ContractError, check


def try_out(target: str, settings: Sequence[str]) -> bool:
    """Prints a verdict for each method, and returns whether all passed."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    found = candidates(target)
    options = _options(settings, {option for each in found for option in _fields(each.method)})
    with tempfile.TemporaryDirectory() as folder:
        methods, problems = [], []
        for each in found:
            try:
                methods.append(_create(each, options, Path(folder)))
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(*problems)
        passed = [_passes(each, method) for each, method in zip(found, methods, strict=True)]
    print(f"{sum(passed)} of {len(passed)} passed")
    return all(passed)


def _fields(method: type[Method]) -> dict[str, FieldInfo]:
    """A method's options, by the names that a suite gives them."""
    return {field.alias or name: field for name, field in method.model_fields.items()}


def _options(settings: Sequence[str], known: set[str]) -> dict[str, Any]:
    options: dict[str, Any] = merge(Document(), *map(read_setting, settings)).values
    if unknown := [option for option in options if option not in known]:
        raise InputError(
            *(f"--set {each}: no method here has this option; {did_you_mean(each, known)}" for each in unknown)
        )
    return options


def _create(candidate: Candidate, options: dict[str, Any], folder: Path) -> Method:
    method, title = candidate.method, f"{candidate.kind} {candidate.name}"
    given = {option: value for option, value in options.items() if option in _fields(method)}
    required = {option for option, field in _fields(method).items() if field.is_required()}
    try:
        if required - set(given) and hasattr(method, "example_options"):
            given = method.example_options(folder) | given
        return with_options(method, given)
    except ValidationError as error:
        faults = messages.explain(error, method, given, lambda *key: f"{title}: --set {'.'.join(map(str, key))}")
        raise InputError(*faults) from error
    except Exception as error:
        raise InputError(explain(error, title)) from error


def _passes(candidate: Candidate, method: Method) -> bool:
    title = f"{candidate.kind} {candidate.name}"
    try:
        if candidate.rivals:
            raise ContractError(f"{' and '.join(candidate.rivals)} has a {candidate.kind} of this name too; rename one")
        checked = check(method)
    except (Exception, SystemExit) as error:
        fault = str(error) if isinstance(error, ContractError | OptionError | InputError) else explain(error, "")
        notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
        print(f"FAIL {title}: {fault}{notes}", flush=True)
        return False
    print(f"ok   {title}: {'; '.join(checked)}", flush=True)
    return True
