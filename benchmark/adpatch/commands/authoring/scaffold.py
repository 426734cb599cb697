"""Writes a new plugin's package."""

import re
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from adpatch.errors import InputError, did_you_mean
from adpatch.registry import KINDS, Registry
from adpatch.suite.load import load_suite

TEMPLATES = {**{kind: kind for kind in KINDS}, "bag": "network"}  # with the kind of method of each
NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")


def write_package(name: str, template: str, parent: Path) -> str:
    """Writes the folder `parent/name`, and returns the steps that the author takes next."""
    if template not in TEMPLATES:
        raise InputError(f"--kind {template}: is not a kind of method; {did_you_mean(template, TEMPLATES)}")
    kind = TEMPLATES[template]
    if not NAME.fullmatch(name) or len(name) > 50:
        raise InputError(f"{name!r}: a name is up to 50 letters and digits, with '-' or '_' between, such as my-{kind}")
    words = re.split("[-_]", name)
    module, distribution = (joint.join(["adpatch", *words]).lower() for joint in "_-")
    folder = parent / name
    if folder.exists():
        raise InputError(f"{folder}: exists already; choose another name, or run this elsewhere")
    arms = {suite: list(load_suite(suite).arms) for suite in ("planted", "field-planted", "paper")}
    _require_free(name, module, distribution, arms)

    values = {
        "name": name,
        "kind": kind,
        "bag": template == "bag",
        "field_arms": arms["field-planted"],
        "module": module,
        "distribution": distribution,
        "class_name": "".join(word[0].upper() + word[1:] for word in words).removesuffix(kind.title()) + kind.title(),
    }
    files = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        ".gitignore": "gitignore",
        "suite.yaml": "suite.yaml",
        "field.yaml": "field.yaml",
        "real-data.yaml": "real-data.yaml",
        f"src/{module}/__init__.py": f"{template}.py",
        "tests/test_contract.py": "test.py",
    }
    templates = Environment(
        loader=PackageLoader("adpatch.commands.authoring"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    try:
        for file, source in files.items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_text(templates.get_template(f"{source}.j2").render(values), encoding="utf-8")
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise InputError(f"{folder}: cannot be written ({error.strerror}); run this in a folder of your own") from error

    python = shlex.quote(sys.executable)
    install = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
    steps = [f"cd {name}", f"{install} -e .", "adpatch-bench plugins test .", "adpatch-bench suite.yaml"]
    return "\n  ".join([f"Wrote {folder}/. The {kind} is in src/{module}/__init__.py. Next:", *steps])


def _require_free(name: str, module: str, distribution: str, arms: dict[str, list[str]]) -> None:
    registry = Registry()
    if any(name in registry.names(kind) for kind in KINDS):
        raise InputError(f"{name}: is the name of an installed method; choose another")
    for suite, taken in arms.items():
        if name in taken:
            raise InputError(f"{name}: is the name of an arm of the suite {suite}; choose another")
    if find_spec(module) or distribution in [plugin.name for plugin in registry.installed]:
        raise InputError(f"{name}: its package would replace the installed {module} or {distribution}; choose another")
