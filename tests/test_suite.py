import json
import re
from pathlib import Path

import pytest
import yaml

from adpatch.errors import InputError
from adpatch.registry import Registry
from adpatch.suite.layering import BUILT_IN
from adpatch.suite.load import load_suite
from adpatch.suite.method_options import resolve_methods
from adpatch.suite.schema import suite_schema

ARM = "arms: {a: {sampler: whole}}\n"
ROOT = Path(__file__).parents[1]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, *settings, data=None, name="study.yaml"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return resolve_methods(load_suite(name, data=data, settings=settings), Registry())

    return load


def test_values_are_read_as_meant(load):
    suite = load(
        ARM + "data: x\nrepeats: 012\ntraining: {learning_rate: 1e-4}\n"
        "cohort: {positive: [0012, NO, 1.10], negative: [1E3]}"
    )
    assert (suite.repeats, suite.training.learning_rate) == (12, 0.0001)
    assert (suite.cohort.positive, suite.cohort.negative) == (["0012", "NO", "1.10"], ["1E3"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_suite_as_windows_saves_it(load, encoding):
    assert load(f"title: Größe  \r\n\r\n{ARM}".encode(encoding)).title == "Größe"


def test_settings_apply_as_parent_file_rehearsal_set(load):
    load(ARM + "name: parent\nseed: 1\nrepeats: 7\ntraining: {epochs: 9, batch_size: 5}", name="parent.yaml")
    child = "extends: parent.yaml\ntraining: {epochs: 8}\nrehearsal: {repeats: 2, seed: 3}"
    real, rehearsal = load(child, data="x"), load(child, "seed=4")
    assert (real.name, real.seed, real.repeats, real.downsample, real.is_rehearsal) == ("study", 1, 7, 1, False)
    assert (real.arms["a"].training.epochs, real.arms["a"].training.batch_size) == (8, 5)
    assert (rehearsal.name, rehearsal.seed, rehearsal.repeats, rehearsal.downsample) == ("study-rehearsal", 4, 2, 4)
    assert load(child, data="synthetic").name == "study-synthetic"
    assert not load(child, "data=x").is_rehearsal


def test_a_method_merges_until_its_name_changes(load):
    arms = load(
        "extends: paper\narms:\n  baseline: {network: {dropout: 0.1}}\n  cubic24: {sampler: {name: roi}}",
        "arms.cubic48.network.dropout=0.2",
    ).arms
    assert (arms["baseline"].network.first_pool, arms["baseline"].network.dropout) == (3, 0.1)
    assert "corners" not in arms["cubic24"].sampler.options
    assert (arms["cubic48"].network.name, arms["cubic48"].network.dropout) == ("vgg", 0.2)


def test_tables_are_replaced_and_only_their_arms_run(load):
    suite = load("extends: paper\n" + ARM + "tables: {mine: {arms: [a, cubic48]}}", "tables.mine.title=Mine")
    assert (set(suite.arms), list(suite.tables), suite.tables["mine"].title) == ({"a", "cubic48"}, ["mine"], "Mine")
    assert list(load_suite("paper", settings=["tables={t: {arms: [roi64]}}"]).arms) == ["roi64"]


def test_max_epochs_caps_every_stage():
    for settings, expected in (
        ([], (300, 200, 200)),
        (["max_epochs=250"], (250, 200, 200)),
        (["max_epochs=4"], (4, 4, 4)),
    ):
        baseline, cubes = (
            load_suite("paper", data="x", settings=settings).arms[arm] for arm in ("baseline", "cubic48")
        )
        assert (baseline.training.epochs, cubes.training.epochs, cubes.fusion_training.epochs) == expected


def test_paths_are_relative_to_whoever_gave_them(load, tmp_path):
    load(ARM + "data: scans", name="deep/parent.yaml")
    assert load("extends: deep/parent.yaml").data == str(tmp_path / "deep/scans")
    assert load("extends: deep/parent.yaml", data="here").data == str(tmp_path / "here")


def test_a_sweep_makes_an_arm_of_each_combination(load):
    suite = load("arms: {c: {sampler: grid, sweep: {sampler.size: [24, [8, 9, 8]], train_fraction: [0.5, 1]}}}")
    assert suite.tables["comparison"].arms == ["c-24-0.5", "c-24-1", "c-8x9x8-0.5", "c-8x9x8-1"]
    assert (suite.arms["c-8x9x8-0.5"].sampler.size, suite.arms["c-8x9x8-0.5"].train_fraction) == ([8, 9, 8], 0.5)


@pytest.mark.parametrize(
    ("sweep", "labels"),
    [
        ("sampler.path: [masks/002_S_0295.nii, /home/ada/b.csv]", ["path1", "path2"]),
        ("sampler.subject: [OAS1_0001, sub-02]", ["subject1", "subject2"]),
        ("sampler.subject: [0012, all]", ["subject1", "subject2"]),
        ("sampler.path: [smith, jones]", ["path1", "path2"]),
        ("sampler: [whole, {name: file, paths: [IXI002.csv]}]", ["sampler1", "sampler2"]),
        ("sampler.corners: [keep, drop]", ["keep", "drop"]),
        ("training.learning_rate: [1e-4, 0.10, 1]", ["1e-4", "0.10", "1"]),
        ("network: [conv4-fc3, {name: conv4-fc3, dropout: 0.5}]", ["conv4-fc3", "conv4-fc3-0.5"]),
    ],
)
def test_a_swept_path_or_id_stays_out_of_names_and_titles(tmp_path, sweep, labels):
    (tmp_path / "smith").mkdir()
    (tmp_path / "s.yaml").write_text(f"arms: {{c: {{title: C, sampler: grid, sweep: {{{sweep}}}}}}}")
    arms = load_suite(tmp_path / "s.yaml").arms
    assert [(name, arm.title) for name, arm in arms.items()] == [(f"c-{each}", f"C ({each})") for each in labels]


def test_a_reference_is_one_arm_and_runs(load):
    text = "arms: {a: {sampler: whole}, c: {sampler: grid, sweep: {sampler.size: [24, 48]}}}\n"
    assert set(load(text + "tables: {t: {arms: [c], reference: a}}").arms) == {"a", "c-24", "c-48"}
    assert load(text + "tables: {t: {arms: [a, c], reference: c-48}}").tables["t"].reference == "c-48"
    with pytest.raises(InputError, match=r"2: tables.t.reference: 'c' is a sweep.*choose from c-24, c-48"):
        load(text + "tables: {t: {arms: [a, c], reference: c}}")
    with pytest.raises(InputError, match=r"tables.t.reference: there is no arm 'c48'; did you mean 'c-48'"):
        load(text + "tables: {t: {arms: [a, c], reference: c48}}")


@pytest.mark.parametrize(("key", "value"), [("file", Path("mine.csv")), ("by", "site")])
def test_a_rehearsal_ignores_the_users_own_splits_unless_asked(load, key, value):
    text = ARM + f"split: {{{key}: {value}, validation: 0.3}}\n"
    assert (getattr(load(text).split, key), load(text).split.validation) == (None, 0.3)
    asked = load(text, f"split.{key}={value}"), load(text + f"rehearsal: {{split: {{{key}: {value}}}}}")
    assert [getattr(suite.split, key) for suite in (*asked, load(text, data="x"))] == [value] * 3


BOMB = "a0: &a0 [x, x, x, x, x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARM + "repeats: 2\nrepeats: 3", "study.yaml:3: repeats: is already set at study.yaml:2"),
        (ARM + "split:\n  tset: 0.3", "study.yaml:3: split.tset: unknown key; did you mean 'test'"),
        (ARM + "Repeats: 3", "did you mean 'repeats'"),
        ("arms: {augment: {sampler: whole, shared: true}}", "shared: unknown key; did you mean 'share'"),
        ("arms: {a: {sampler: roi, augment: {shift: any}}}", "shift: must be a valid integer.*; or write 'anywhere'"),
        (ARM + "synthetic: {pattern: maps, maps: loss.nii}", "synthetic.maps: must be a list, such as"),
        (ARM + "repeats: yes", "study.yaml:2: repeats: must be a valid integer"),
        (ARM + "training: {learning_rate: .nan}", "training.learning_rate: must be a valid number"),
        (ARM + "split: {test: 0,2}", "split.2: unknown key"),
        (ARM + "split: {test: 0.6, validation: 0.4}", "leave nobody to train on"),
        (ARM + "data:", "data: is empty"),
        (ARM + "name: ../up", "name: is not a usable name"),
        (ARM + "tables: {../t: {arms: [a]}}", "is not a usable name"),
        (ARM + "tables: {t: {arms: [a, b]}}", "tables.t.arms: there is no arm 'b'"),
        (ARM + "tables: {t: {arms: [a, a]}}", "names 'a' twice"),
        (ARM + "tables: {t: {arms: [a], against: {aa: a}}}", "tables.t.against: there is no arm 'aa'"),
        (ARM + "tables: {t: {arms: [a], published: {b: {}}}}", "tables.t.published: there is no arm 'b'"),
        ("arms:\n\xa0\xa0a: {sampler: whole}", "study.yaml:2: has a no-break space"),
        (ARM + "repeats:\xa03", "study.yaml:2: has a no-break space"),
        (ARM + "extends: paper", "study.yaml:1: arms.a: no table names this arm"),
        (ARM + "extends: papr", "study.yaml:2: extends: papr: no such file or built-in suite; did you mean 'paper'"),
        (ARM + "extends: study.yaml", "extends itself"),
        (ARM + "extends: ~nobody-here/parent.yaml", "no such file or built-in suite"),
        (ARM + "rehearsal: {repeets: 1}", "repeets: unknown key; did you mean 'repeats'"),
        (ARM + "rehearsal: 3", "rehearsal: must be a mapping"),
        ("arms:\n  a:\n    sampler: gird", "study.yaml:3: arms.a.sampler.name: there is no sampler 'gird'; did you"),
        ("arms:\n  a:\n    sampler:\n      name: grid\n      sise: 3", "5: arms.a.sampler.sise: unknown key; did you"),
        ("arms: {a: {network: vgg}}", "arms.a.sampler: is required"),
        ("arms: {a: }", "arms.a: must be a mapping"),
        ("arms:\n\ta: 1", "study.yaml:2: not valid YAML.*not tabs"),
        ("", "is not a suite"),
        ("title: Größe".encode("cp1252"), "save it as UTF-8"),
        ("seed: !!python/object/apply:os.getcwd []", "has no meaning in a suite"),
        (BOMB, "over the limit of 200,000 values"),
        ("a: &a [*a]", "does an alias hold itself"),
        ("a: &a {<<: *a}", "nested over the limit"),
        ("[" * 5000, "nested over the limit"),
        ("#" * 2_000_000, "over the limit of 1,000,000 bytes"),
        (f"arms: {{a: {{sampler: grid, sweep: {{a: {[*range(30)]}, b: {[*range(30)]}}}}}}}", "limit of 500 arms"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_a_bad_suite_is_refused_with_its_place_and_cause(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_a_tilde_is_the_home_folder_unless_it_names_nobody(load):
    assert load(ARM, data="~/maps").data == str(Path.home() / "maps")
    assert load(ARM, data="~nobody-here/maps").data == str(Path.cwd() / "~nobody-here/maps")


def test_all_problems_come_in_one_pass(load):
    with pytest.raises(InputError) as refusal:
        load(ARM + "sede: 1\nrepeats: 0", "downsample=x")
    assert len(refusal.value.problems) == 3


class EditorLoader(yaml.SafeLoader):
    """Editors follow YAML 1.2, in which 5e-4 is a number."""


EditorLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^\d+e-\d+$"), list("123456789"))


def test_the_published_schema_is_current_and_checks_suites():
    jsonschema = pytest.importorskip("jsonschema")
    registry = Registry()
    registry.plugins = [plugin for plugin in registry.plugins if plugin.name == "adpatch-bench"]
    schema = suite_schema(registry)
    assert json.loads((ROOT / "suites/schema.json").read_text()) == schema, "adpatch-bench schema > suites/schema.json"
    for path in BUILT_IN.glob("*.yaml"):
        jsonschema.validate(yaml.load(path.read_text(), EditorLoader), schema)
        resolve_methods(load_suite(path), registry)
    for wrong in ({"repeets": 2}, {"arms": {"a": {"sampler": {"name": "grid", "sise": 3}}}}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(wrong, schema)
