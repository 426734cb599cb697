"""Copies a report's opening into reports/published/: python publish.py REPORT NAME.

That is the verdict as Markdown, for reading in the repository; and the manifest, scores, costs and tests on AUC, from
which anyone can check it. Only the report named `EXAMPLE` also keeps its `report.html`, which is large.
"""

import re
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote

from adpatch.report.manifest import read_manifest

PUBLISHED = Path(__file__).resolve().parents[2] / "reports/published"
EXAMPLE = "paper-rehearsal"
WHOLE_FILES = ("scores.csv", "resources.csv", "*-verdict.csv", "*-chance.csv")
SECTIONS = ("Verdict", "Read with care", "About this study", "Data")
THE_REST = "\n\n---\n\nThis is an extract. [Reports](../../README.md) has the command that writes all of it.\n"
THE_EXAMPLE = "\n\n---\n\nThis is an extract. Download [report.html](report.html) for all the tables and figures.\n"


def publish(report: Path, folder: Path) -> None:
    title, *sections = re.split(r"\n(?=## )", (report / "report.md").read_text(encoding="utf-8"))
    kept = [section for section in sections if section.splitlines()[0].removeprefix("## ") in SECTIONS]
    text = re.sub(r" ?\(\[CSV\]\(\S+\), \[LaTeX\]\(\S+\)\)", "", "\n".join([title, *kept])).rstrip()
    files = [unquote(link) for link in re.findall(r"\]\((figures/\S+?\.svg)\)", text)]
    files += [file.name for pattern in WHOLE_FILES for file in report.glob(pattern)]
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "figures").mkdir(parents=True)
    for name in files:
        shutil.copyfile(report / name, folder / name)
    if folder.name == EXAMPLE:
        # Under each table and figure, the page names a file that is not published.
        page = re.sub(r' <span class="file">[^<]*</span>', "", (report / "report.html").read_text(encoding="utf-8"))
        (folder / "report.html").write_text(page, encoding="utf-8")
        files.append("report.html")
    (folder / "report.md").write_text(text + (THE_EXAMPLE if folder.name == EXAMPLE else THE_REST), encoding="utf-8")
    listed = {"files": sorted([*files, "report.md", "manifest.json"]), "tables": {}, "maps": {}}
    read_manifest(report).model_copy(update=listed).write(folder)


if __name__ == "__main__":
    publish(Path(sys.argv[1]), PUBLISHED / sys.argv[2])
