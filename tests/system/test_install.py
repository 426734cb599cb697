"""The package as users install it. Run by `nox -s install`; it tests what is committed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from rehearsal import OPTIONS, assert_rehearsed

ROOT = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.skipif("ADPATCH_TEST_REHEARSAL" not in os.environ, reason="run `nox -s install`")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_package_rehearses_the_paper(source, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("git", "clone", "--quiet", ROOT, "clone")
        run("uv", "build", "--quiet", "--out-dir", "dist", "clone")
        (package,) = (tmp_path / "dist").glob("*.whl")
    run("uv", "venv", "--quiet", "--python", sys.executable, "env")
    # With neither extras nor the lock file, so that a missing dependency or a wrong bound shows.
    run("uv", "pip", "install", "--quiet", "--python", "env", package)

    files = run("uv", "pip", "show", "--python", "env", "--files", "adpatch-bench").partition("Files:")[2].split()
    folders = {Path(file).parts[0] for file in files if ".dist-info" not in file}
    assert folders == {"..", "adpatch", "adpatch_plugins"}  # the command is under `..`
    run("env/bin/adpatch-bench", "paper", *OPTIONS)
    assert_rehearsed(tmp_path / "reports/paper-rehearsal")
