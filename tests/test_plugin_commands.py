import json
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import adpatch
from adpatch.commands.main import main
from adpatch.registry import Registry
from adpatch.suite.load import load_suite
from adpatch.suite.method_options import resolve_methods
from adpatch.testing import check, check_network


@pytest.fixture
def plugins(tmp_path, monkeypatch, capsys):
    """Runs `adpatch-bench plugins ...` in an empty folder, and gives its exit code and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["plugins", *arguments])
        return stop.value.code, "".join(capsys.readouterr())

    return run


def write_sampler(body, name="mine", fields="size: int = 8"):
    Path("mine.py").write_text(
        f"import adpatch, numpy as np\nKEPT = []\nclass Mine(adpatch.Sampler):\n    {fields}\n"
        f"    def sample(self, train, rng):\n        corner = (0, 0, 0)\n        {body}\n"
        "        return [adpatch.Patch(corner=corner, size=(self.size,) * 3)]\n"
        f"@adpatch.hookimpl\ndef adpatch_samplers():\n    return {{'{name}': Mine}}\n"
    )


def test_list_shows_options_origin_and_citation(plugins):
    write_sampler("pass", fields="size: int")
    code, text = plugins("list", "mine.py")
    assert code == 0
    assert "mine  (mine.py)\n    size: (required)\n" in text
    (grid,) = (method for method in json.loads(plugins("list", "--json")[1]) if method["name"] == "grid")
    assert grid["origin"].startswith("adpatch-bench ")
    assert "doi:10.3390/brainsci13020254" in grid["citation"]
    assert [(option["name"], option["default"], option["choices"]) for option in grid["options"]] == [
        ("size", [48, 48, 48], []),
        ("corners", "keep", ["keep", "drop"]),
        ("stride", None, []),
    ]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("no", "sampler"),
        ("My_net", "network"),
        ("new-fusion", "fusion"),
        pytest.param("pool", "bag", marks=pytest.mark.slow),
    ],
)
def test_a_new_package_passes_and_its_suites_compare_it(plugins, name, kind):
    assert plugins("new", name, "--kind", kind)[0] == 0
    code, text = plugins("test", name)
    assert (code, text.splitlines()[-1]) == (0, "1 of 1 passed")
    registry = Registry([next(Path(name).glob("src/*/__init__.py"))])
    suites = [resolve_methods(load_suite(f"{name}/{file}.yaml"), registry) for file in ("suite", "field", "real-data")]
    planted, field, real = suites
    assert (planted.data, planted.synthetic.pattern) == ("synthetic", "hidden")
    assert (field.data, field.synthetic) == (planted.data, planted.synthetic)
    assert {"linear", "recommended"} < set(planted.arms)
    assert set(field.arms) == {name, *load_suite("field-planted").arms}
    assert set(real.arms) == {name, "cubic48", "linear"}
    mine, theirs = planted.arms[name].sampler, planted.arms["ttest-normalised"].sampler
    assert np.broadcast_to(mine.size, 3).tolist() == theirs.size
    assert (mine.count, mine.overlap) == (theirs.count, theirs.overlap)

    bag, kind = kind == "bag", kind.replace("bag", "network")
    own = {"title", "sampler", kind, *(["fusion", "fusion_training"] if bag else [])}
    for suite, rival in ((planted, "ttest-normalised"), (field, "attention" if bag else "cubic48")):
        assert suite.arms[name].model_dump(exclude=own) == suite.arms[rival].model_dump(exclude=own)
    for suite in suites:
        assert suite.tables["comparison"].reference == getattr(suite.arms[name], kind).name == name
        assert (suite.arms[name].fusion.name == "none") == bag
    assert tomllib.loads(Path(name, "pyproject.toml").read_text())["project"]["dependencies"] == []


@pytest.mark.parametrize("name", ["../up", "3d", "a b", "grid", "cubic48", "zhu", "bench", "plugins", "taken"])
def test_new_refuses_a_bad_or_taken_name_and_writes_nothing(plugins, tmp_path, name):
    Path("taken").mkdir()
    code, text = plugins("new", name)
    assert code == 2
    assert name in text
    assert list(tmp_path.rglob("*")) == [tmp_path / "taken"]


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("corner = (90, 0, 0)", "leaves the box"),
        ("corner = np.random.default_rng().integers(80, size=3)", "the same subjects and seed gave other patches"),
        ("train.labels[0] = 1", "it changed the labels"),
        ("train.covariates['age'] -= 70", "it changed the covariates"),
        ("train.volumes[0][0] = 1", "inputs must be left unchanged"),
        ("KEPT or KEPT.append(train.volumes[0])", "it read the volumes of one repeat and not of the next"),
        ("1 / 0", "mine.py:7: ZeroDivisionError"),
    ],
)
def test_a_faulty_sampler_fails(plugins, body, fault):
    write_sampler(body)
    code, text = plugins("test", "mine.py")
    assert code == 1
    assert fault in text


def test_a_torch_network_says_how_to_install_pytorch(plugins, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    code, text = plugins("test", str(Path(__file__).parents[1] / "examples/monai_network.py"))
    assert code == 1
    assert "needs PyTorch, which is not installed; install adpatch-bench with its `torch` extra" in text


def test_a_name_that_clashes_fails(plugins):
    write_sampler("pass", name="grid")
    code, text = plugins("test", "mine.py")
    assert code == 1
    assert "has a sampler of this name too" in text


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["mine.py"], 2, "--set size: is required"),
        (["mine.py", "--set", "size=8"], 0, "ok   sampler mine"),
        (["mine.py", "--set", "sise=8"], 2, "did you mean 'size'?"),
        (["grid", "--set", "size=96"], 1, "size: 96 does not fit the box"),
        (["mine.py", "--set", "size=[8"], 2, "--set size: not valid YAML"),
        (["gird"], 2, "did you mean 'grid'?"),
        (["nine.py"], 2, "did you mean 'mine.py'?"),
    ],
)
def test_targets_and_options(plugins, arguments, code, message):
    write_sampler("pass", fields="size: int")
    result = plugins("test", *arguments)
    assert result[0] == code
    assert message in result[1]


class Mean(adpatch.Network):
    fault: str = ""

    def fit(self, train, validation, training, rng):
        jitter = np.random.default_rng().normal() if self.fault == "unseeded" else 0
        if self.fault == "meddles":
            validation.covariates["age"] -= 70
        SHARED[:] = [np.mean(train.volumes[0])]

        def predict(crops):
            means = np.mean(crops.volumes, axis=(1, 2, 3))
            probabilities = means if self.fault == "inverted" else 1 - means
            features = {
                "flat": means,
                "company": (means - means.mean())[:, None],
                "shared": means[:, None] + 100 * SHARED[0],
                "narrow": np.asarray(crops.volumes)[:, 0, 1:],
            }.get(self.fault, means[:, None] + jitter)
            if self.fault == "narrow":
                features = features.reshape(len(means), -1)
            return 9 * probabilities if self.fault == "logits" else probabilities, features

        return adpatch.FittedNetwork(predict)


SHARED = []


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("unseeded", "the same subjects and seed gave other predictions"),
        ("meddles", "it changed the covariates"),
        ("inverted", r"did not learn a plain difference \(AUC 0.00\)"),
        ("flat", r"give \(20, any length\)"),
        ("company", "depends on who is scored with it"),
        ("shared", "a later fit changed an earlier one's predictions"),
        ("narrow", r"on patches of \(13, 1, 10\)"),
        ("logits", "not between 0 and 1"),
    ],
)
def test_a_faulty_network_fails(fault, message):
    assert check(Mean())
    with pytest.raises(AssertionError, match=message):
        check(Mean(fault=fault))


class Scaled(adpatch.Fusion):
    fault: str = ""

    def fit(self, train, validation, training, rng):
        gain = np.array(train.labels.mean())
        states = {"lossy": {"gain": gain.round(2)}, "object": {"gain": np.array([{}])}, "list": [gain]}
        fitted = Scaled.restore(self, (), {"gain": gain})
        return adpatch.FittedFusion(fitted.predict, state=lambda: states.get(self.fault, {"gain": gain}))

    def restore(self, sizes, state):
        return adpatch.FittedFusion(lambda subjects: state["gain"] * subjects.probabilities.mean(axis=1))


class Unrestorable(Scaled):
    restore = adpatch.Fusion.restore


@pytest.mark.parametrize(
    ("fusion", "message"),
    [
        (Scaled(fault="lossy"), "restore gives other outputs"),
        (Scaled(fault="object"), "'gain', which is not a named NumPy array"),
        (Scaled(fault="list"), "must return a dict"),
        (Unrestorable(), r"define restore\(\)"),
    ],
)
def test_a_state_must_restore_the_fit(fusion, message):
    assert "restores from its state" in check(Scaled())
    assert "restores from its state" not in check(Mean())
    with pytest.raises(AssertionError, match=message):
        check(fusion)


def test_a_method_is_given_the_covariates_that_it_declares():
    from adpatch_plugins.networks.linear import Linear

    class Genetic(adpatch.Fusion):
        covariates = ("APOE4",)

        def fit(self, train, validation, training, rng):
            usual = train.covariates["APOE4"].mean()
            return adpatch.FittedFusion(lambda subjects: np.float64(subjects.covariates["APOE4"] > usual))

    assert "learns" in check(Genetic())
    assert "learns" in check_network(Linear(adjust_for=["APOE4"]), shapes=[(4, 4, 4)])


def test_a_fusion_must_take_features_of_any_lengths():
    class Stacked(adpatch.Fusion):
        def fit(self, train, validation, training, rng):
            np.stack(train.features)
            return adpatch.FittedFusion(lambda subjects: subjects.probabilities[:, 0])

    with pytest.raises(ValueError, match=r"on features of lengths \(5, 12, 1, 30\)"):
        check(Stacked())


def test_an_option_is_set_by_the_name_that_a_suite_gives_it(plugins):
    write_sampler("pass", fields='size: int = __import__("pydantic").Field(alias="edge")')
    assert plugins("test", "mine.py", "--set", "edge=8")[0] == 0
