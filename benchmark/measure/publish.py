"""Copies into reports/published/ the part of a report that a reader opens: python publish.py REPORT NAME.

That is `report.html`, which holds every table and figure; the verdict as Markdown, for reading in the repository; and
the manifest, the scores and the tests on AUC, from which anyone can check it.
"""

import re
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote

PUBLISHED = Path(__file__).resolve().parents[2] / "reports/published"
WHOLE_FILES = ("report.html", "manifest.json", "scores.csv", "*-verdict.csv", "*-chance.csv")
SECTIONS = ("Verdict", "Read with care", "About this study", "Data")
THE_REST = "\n\n---\n\nThis is an extract. Download [report.html](report.html) for all the tables and figures.\n"


def publish(report: Path, folder: Path) -> None:
    title, *sections = re.split(r"\n(?=## )", (report / "report.md").read_text(encoding="utf-8"))
    kept = [section for section in sections if section.splitlines()[0].removeprefix("## ") in SECTIONS]
    text = re.sub(r" ?\(\[CSV\]\(\S+\), \[LaTeX\]\(\S+\)\)", "", "\n".join([title, *kept]))
    figures = [report / unquote(link) for link in re.findall(r"\]\((figures/\S+?\.svg)\)", text)]
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "figures").mkdir(parents=True)
    (folder / "report.md").write_text(text.rstrip() + THE_REST, encoding="utf-8")
    for file in [*figures, *(file for pattern in WHOLE_FILES for file in report.glob(pattern))]:
        shutil.copyfile(file, folder / file.relative_to(report))


if __name__ == "__main__":
    publish(Path(sys.argv[1]), PUBLISHED / sys.argv[2])
