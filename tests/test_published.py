"""The reports that are committed."""

import json
import re
import runpy
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pytest

REPORTS = Path(__file__).parents[1] / "reports"
PUBLISHED = REPORTS / "published"


def test_one_whole_report_is_the_example():
    assert list(PUBLISHED.rglob("*.html")) == [PUBLISHED / "paper-rehearsal/report.html"]


def test_no_page_names_a_file_that_is_absent():
    named = []
    for page in [REPORTS / "README.md", *PUBLISHED.rglob("*.md")]:
        links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
        named += [page.parent / unquote(link) for link in links]
    for page in PUBLISHED.rglob("*.html"):
        text = re.sub(r'"data:[^"]*"', "", page.read_text(encoding="utf-8"))
        named += [page.parent / name for name in re.findall(r"[\w/-]+\.(?:csv|tex|svg)\b|\bmaps/", text)]
    for path in PUBLISHED.rglob("manifest.json"):
        manifest = json.loads(path.read_text())
        named += [path.parent / name for name in [*manifest["files"], *manifest["tables"].values()]]
    assert len(named) > 20
    assert [path for path in named if not path.exists()] == []


def test_the_index_lists_every_report():
    listed = re.findall(r"^\| \[([\w-]+)\]\(published/", (REPORTS / "README.md").read_text(encoding="utf-8"), re.M)
    assert sorted(listed) == sorted(folder.name for folder in PUBLISHED.iterdir())


@pytest.fixture(scope="module")
def leaderboard():
    return runpy.run_path(str(REPORTS.parent / "benchmark/measure/leaderboard.py"))


def test_the_pages_show_what_the_reports_hold(leaderboard):
    pages = [path.read_text(encoding="utf-8") for path in leaderboard["PAGES"]]
    assert set(re.findall(r"<!-- table: (\w+) -->", "".join(pages))) == set(leaderboard["TABLES"])
    assert [leaderboard["filled"](page) for page in pages] == pages, "run benchmark/measure/leaderboard.py"


def test_the_leaderboards_means_are_those_of_the_repeats_scores(leaderboard):
    scores = pd.concat(pd.read_csv(folder / "scores.csv") for folder in PUBLISHED.glob("planted-*"))
    expected = 100 * scores.groupby("arm").auc_whole.mean()
    assert leaderboard["means"](leaderboard["PLANTED"]).auc.to_dict() == pytest.approx(expected.to_dict())
