"""Times a stranger's first plugin: new, install, test and get a verdict, in a clean environment outside the checkout.

Needs uv. Installing adpatch-bench itself is timed, but is not part of the total.
"""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

CHECKOUT = Path(__file__).resolve().parents[2]


def timed(title: str, folder: Path, *command: str | Path) -> tuple[float, float]:
    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, spent = time.monotonic(), cpu_seconds()
    subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr)
    wall, cpu = time.monotonic() - started, cpu_seconds() - spent
    print(f"{title:24}{wall:6.0f} s{cpu:6.0f} CPU s", flush=True)
    return wall, cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=["sampler", "network", "fusion"], default="sampler")
    kind = parser.parse_args().kind
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        programs = folder / "environment/bin"
        bench, install = (
            programs / "adpatch-bench",
            ("uv", "pip", "install", "--quiet", "--python", programs / "python"),
        )
        subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, programs.parent], check=True)
        timed("(install adpatch-bench)", folder, *install, "-c", CHECKOUT / "requirements.lock", CHECKOUT, "pytest")
        steps = [
            timed("new", folder, bench, "plugins", "new", "hotspot", "--kind", kind),
            timed("install", folder, *install, "-e", "hotspot"),
            timed("plugins test", folder, bench, "plugins", "test", "hotspot"),
            timed("pytest", folder / "hotspot", programs / "pytest", "-q"),
            timed("suite", folder, bench, "hotspot/suite.yaml"),
        ]
    wall, cpu = map(sum, zip(*steps, strict=True))
    print(f"{'total':24}{wall:6.0f} s{cpu:6.0f} CPU s")


if __name__ == "__main__":
    main()
