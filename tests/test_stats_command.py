import json
from pathlib import Path

import pytest

from adpatch.commands.stats import stats
from adpatch.errors import InputError

CASES = json.loads((Path(__file__).parent / "cases/statistics.json").read_text())["cases"]
CLEAN = "arm,repeat,acc\nb,0,0.9\nb,1,0.85\nb,2,0.95\na,0,0.6\na,1,0.575\na,2,0.625\n"


@pytest.fixture
def run(tmp_path, capsys):
    def run(text, train=131, test=37, as_json=True):
        (tmp_path / "scores.csv").write_text(text)
        stats(tmp_path / "scores.csv", train, test, as_json)
        printed = capsys.readouterr().out
        return json.loads(printed) if as_json else printed

    return run


def assert_close(found, expected):
    for key, value in expected.items():
        tolerance = {"abs": 1e-6} if key == "tukey_p" else {"rel": 1e-8, "abs": 1e-12}
        assert found[key] == (pytest.approx(value, **tolerance) if isinstance(value, float) else value), key


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_agrees_with_r(run, case):
    rows = [
        f"{arm},{repeat},{acc!r}"
        for repeat, row in enumerate(case["scores"])
        for arm, acc in zip(case["arms"], row, strict=True)
    ]
    found = run("\n".join(["arm,repeat,acc", *rows]), case["n_train"], case["n_test"])
    assert_close(found, {key: value for key, value in case["expected"].items() if key != "pairs"})
    for pair, expected in zip(found["pairs"], case["expected"]["pairs"], strict=True):
        assert_close(pair, expected)


def test_arms_keep_their_order_and_the_better_one_is_named(run):
    assert run(CLEAN)["arms"] == ["b", "a"]
    assert "b is better" in run(CLEAN, as_json=False)
    assert "not distinguishable" in run(CLEAN, train=1, test=1000, as_json=False)


def test_one_repeat_is_undefined(run):
    text = "arm,repeat,acc\na,0,0.9\nb,0,0.5"
    found = run(text)
    assert (found["p"], found["pairs"][0]["nb_p"], found["pairs"][0]["mean_diff"]) == (None, None, 0.4)
    assert "p = undefined" in run(text, as_json=False)


def test_a_spreadsheet_gives_the_same_result(run):
    saved = "My scores\n\nArm;Repeat;ACC\nb;0;90%\nb;1;0,85\nb;2;0,95\n;;\na;02;62,5%\na;0,0;0,6\na; 1;0,575\n"
    assert run(saved) == run(CLEAN)


def test_a_blank_score_is_an_unfinished_repeat(run):
    assert run(CLEAN.replace("0.575", ""))["pairs"][0]["repeats"] == 2


@pytest.mark.parametrize(
    ("text", "problems"),
    [
        (CLEAN + "a,2.0,0.5\na,3,87.5", [":8: repeat 2 of 'a' is on line 7 too", ":9: acc: 87.5 is not between"]),
        (CLEAN + "mean,,0.75\na,3,high", [":8: names no repeat", ":9: acc: 'high' is not a number"]),
        (CLEAN + "\x1b[31ma,3,0.5", ["holds a control character"]),
        (CLEAN.replace("acc", "auc"), ["no column 'acc'"]),
        ("arm,repeat,acc\n", ["the number of arms is 0"]),
        ("arm,repeat,acc\n" + "".join(f"a{n},0,0.5\n" for n in range(101)), ["the number of arms is 101"]),
    ],
    ids=["twice and percent", "footer and text", "colour code", "no column", "no rows", "too many arms"],
)
def test_bad_tables_are_refused_with_every_problem(run, text, problems):
    with pytest.raises(InputError) as error:
        run(text)
    for found, expected in zip(error.value.problems, problems, strict=True):
        assert expected in found
