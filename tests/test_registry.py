import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from pydantic import ValidationError

import adpatch
import adpatch_plugins
from adpatch.registry import Registry

PLUGIN = """import adpatch
{head}
class Mine(adpatch.Sampler):
    size: int = {size}

    def sample(self, train, rng):
        {body}

@adpatch.hookimpl
def adpatch_samplers():
    return {{"{name}": Mine}}
"""


def plugin(head="", size="8", body="return []", name="mine"):
    return PLUGIN.format(head=head, size=size, body=body, name=name)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (0, 0))  # an edit within the same second fools bytecode
    return path


@pytest.fixture
def install(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"

    def add(name, files):
        write(site / f"{name}-1.2.dist-info/METADATA", f"Name: {name}\nVersion: 1.2\n")
        write(site / f"{name}-1.2.dist-info/entry_points.txt", f"[adpatch]\n{name} = {name}\n")
        for file, text in files.items():
            write(site / name / file, text)
        monkeypatch.syspath_prepend(site)
        return site

    yield add
    for name in [name for name in sys.modules if name.startswith("stranger")]:
        del sys.modules[name]


def source(files, name="mine", kind="sampler"):
    return Registry(files).describe(kind, name)["source"]


def elsewhere(code, path):
    environment = os.environ | {"PYTHONPATH": str(path), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", f"import sys\nfrom adpatch.registry import Registry\n{code}"]
    return subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout


def test_options_are_coerced_and_checked():
    assert Registry().create("network", "vgg", {"l2": "1e-3"}).l2 == 0.001
    with pytest.raises(ValidationError, match="sise"):
        Registry().create("sampler", "grid", {"sise": 3})


@pytest.mark.parametrize(("name", "way_out"), [("gird", "did you mean 'grid'?"), ("vgg", "it is a network")])
def test_a_wrong_name_gets_the_right_one(name, way_out):
    with pytest.raises(adpatch.OptionError) as caught:
        Registry().create("sampler", name, {})
    assert str(caught.value) == f"name: there is no sampler '{name}'; {way_out}"


def test_a_file_loads_alike_in_any_process_and_place_without_keras(tmp_path):
    first, second = (write(tmp_path / folder / "my plugin.v2.py", plugin()) for folder in "ab")
    described = Registry([first, first]).describe("sampler", "mine")
    assert described["origin"] == "my plugin.v2.py"
    code = f"print(Registry([{str(second)!r}]).describe('sampler', 'mine'), 'keras' in sys.modules)"
    assert elsewhere(code, "") == f"{described} False\n"
    assert list(first.parent.iterdir()) == [first]


def test_files_and_helpers_of_the_same_name_do_not_collide(tmp_path):
    for size in "12":
        write(tmp_path / size / "helper.py", f"SIZE = {size}")
        write(
            tmp_path / size / "random.py", plugin("import helper, random; random.seed", "helper.SIZE", name=f"m{size}")
        )
    registry = Registry([tmp_path / size / "random.py" for size in "12"])
    assert [registry.create("sampler", name, {}).size for name in ("m1", "m2")] == [1, 2]


@pytest.mark.parametrize(
    "body",
    [
        "from helper import N; return N",
        "from . import helper; return helper.N",
        "import tools.sizes; return tools.sizes.N",
    ],
)
def test_editing_a_helpers_helper_changes_the_method_and_its_source(tmp_path, body):
    file = write(tmp_path / "mine.py", plugin(body=body))
    write(tmp_path / "helper.py", "from tools.sizes import N")
    write(tmp_path / "tools/sizes.py", "from .deep import N")
    sources = []
    for number in (1, 2, 1):
        write(tmp_path / "tools/deep.py", f"N = {number}")
        write(tmp_path / "unrelated.py", f"N = {len(sources)}")
        assert Registry([file]).create("sampler", "mine", {}).sample(None, None) == number
        sources.append(source([file]))
    assert sources[0] == sources[2] != sources[1]


def test_editing_a_built_in_changes_only_the_methods_that_use_it(tmp_path):
    shutil.copytree(Path(adpatch_plugins.__file__).parent, tmp_path / "adpatch_plugins")
    heir = write(tmp_path / "own/heir.py", plugin(body="from adpatch_plugins.networks.resnet import ResNet"))
    with (tmp_path / "adpatch_plugins/networks/blocks.py").open("a") as file:
        file.write("# edited\n")
    methods = [("network", "resnet"), ("network", "vgg"), ("sampler", "grid"), ("sampler", "mine")]
    code = f"r = Registry([{str(heir)!r}])\nfor method in {methods}: print(r.describe(*method)['source'])"
    edited = elsewhere(code, tmp_path).split()
    changed = [name for (kind, name), new in zip(methods, edited, strict=True) if new != source([heir], name, kind)]
    assert changed == ["resnet", "mine"]


def test_an_installed_package_counts_whole_with_its_data(install):
    site = install("stranger", {"__init__.py": plugin(), "atlas.txt": "1"})
    before = Registry().describe("sampler", "mine")
    assert before["origin"] == "stranger 1.2"
    write(site / "stranger/atlas.txt", "2")
    assert elsewhere("print(Registry().describe('sampler', 'mine')['source'])", site).strip() != before["source"]
    with pytest.raises(adpatch.OptionError, match=r"atlas\.txt of stranger 1\.2 changed after it was imported"):
        source([])


def test_a_library_counts_by_its_version(monkeypatch):
    before = source([], "svm", "network"), source([], "vote", "fusion")
    monkeypatch.setattr(
        "adpatch.registry.sources.version", lambda name: "0" if name == "scikit-learn" else version(name)
    )
    assert source([], "svm", "network") != before[0]
    assert source([], "vote", "fusion") == before[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (plugin(size="("), "mine.py:4: SyntaxError"),
        (plugin("import no_such_library"), "mine.py:2: ModuleNotFoundError: No module named 'no_such_library'"),
        (plugin("raise SystemExit(0)"), "mine.py:2: SystemExit"),
        (
            plugin().replace("samplers", "sampler"),
            ":9: there is no hook 'adpatch_sampler'; did you mean 'adpatch_samplers'",
        ),
        (plugin().replace("@adpatch.hookimpl\n", ""), "mine.py:9: adpatch_samplers lacks its decorator"),
        (plugin().replace("samplers", "networks"), "the network 'mine' must be a subclass of adpatch.Network"),
        (plugin().replace(": Mine}", ": Mine()}"), "is an instance; give the class itself"),
        (plugin().replace('{"mine": Mine}', "[Mine]"), "must return a dict"),
        (plugin().replace("def sample(", "def sampel("), "must define sample"),
        (plugin().replace("size:", "name:"), "has an option called 'name'"),
        ("", "mine.py: registers nothing"),
    ],
)
def test_a_broken_file_is_refused_with_its_place_and_cause(tmp_path, text, message):
    with pytest.raises(adpatch.InputError) as caught:
        Registry([write(tmp_path / "mine.py", text), tmp_path / "nine.py"])
    broken, missing = caught.value.problems
    assert message in broken
    assert "nine.py: no such file" in missing


def test_a_plugin_that_prints_leaves_stdout_clean(tmp_path, capsys):
    Registry([write(tmp_path / "mine.py", plugin("print('hello')"))])
    assert tuple(capsys.readouterr()) == ("", "hello\n")


def test_a_broken_installed_plugin_harms_only_its_users(install):
    install("stranger", {"__init__.py": plugin("import no_such_library")})
    assert Registry().create("sampler", "grid", {"size": 3}).size == (3, 3, 3)
    with pytest.raises(adpatch.OptionError, match=r"broken: stranger 1\.2: .*No module named 'no_such_library'"):
        Registry().create("sampler", "mine", {})


def test_a_clash_harms_only_the_name_and_can_be_settled(install):
    install("stranger", {"__init__.py": plugin(name="grid")})
    registry = Registry()
    with pytest.raises(adpatch.OptionError, match=r"'grid' is defined by adpatch-bench \S+ and stranger 1\.2"):
        registry.create("sampler", "grid", {})
    assert registry.create("sampler", "roi", {}).size == (64, 64, 64)
    assert registry.create("sampler", "stranger:grid", {}).size == 8
    assert registry.create("sampler", "adpatch-bench:grid", {}).size == (48, 48, 48)
    assert Registry(built_in_only=True).create("sampler", "grid", {}).size == (48, 48, 48)
