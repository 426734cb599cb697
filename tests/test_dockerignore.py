"""The image's allow-list, checked without building the image."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def test_every_file_of_the_package_is_let_into_the_image():
    rules = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    allowed = {path for rule in rules if "." in rule for path in ROOT.glob(rule)}
    folders = "benchmark/adpatch", "plugins/adpatch_plugins", "suites"
    files = {path for folder in folders for path in (ROOT / folder).rglob("*.*") if path.is_file()}
    assert {path for path in files if "__pycache__" not in path.parts and not path.name.startswith(".")} <= allowed
