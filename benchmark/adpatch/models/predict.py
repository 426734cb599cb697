"""Applies an exported model to maps that need no labels."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from adpatch._util.console import progress, say
from adpatch._util.paths import expand_home
from adpatch._util.store import Store
from adpatch._util.tables import write_csv
from adpatch.cohort.assemble import load_unlabelled
from adpatch.cohort.head_size import with_tiv_in
from adpatch.cohort.people import IMAGES, Cohort, fixed_modality
from adpatch.contracts import Settings
from adpatch.errors import IncompleteError, InputError, OptionError, is_disk_full
from adpatch.fitting.keys import chosen_backend, software
from adpatch.models import BLOCK_MM, likeness
from adpatch.models.folder import COPY_AGAIN, MEAN_MAP, Description, Origin, SavedMethod, read_arrays, read_description
from adpatch.models.restored import Model, SavedModel
from adpatch.models.scratch import scratch_folder
from adpatch.models.tasks import begin, in_worker
from adpatch.registry import Registry
from adpatch.report.content.phrases import listed
from adpatch.report.content.privacy import PLAIN_WORDS
from adpatch.suite import layering, messages
from adpatch.suite.cohort_settings import CohortSettings
from adpatch.suite.method_options import options_of, with_options
from adpatch.suite.reader import Document
from adpatch.suite.settings import MethodChoice
from adpatch.volumes.array import row_reader
from adpatch.volumes.atlas import Atlas, read_atlas
from adpatch.volumes.build import load_dataset
from adpatch.volumes.dataset import Dataset
from adpatch.workers import devices, local
from adpatch.workers.engine import Placement

HEADERS = b"subject,probability,problem\n", b"subject,probability\n"  # of earlier predictions, which may be replaced
NAMED = 5  # people in one message
SELF_TEST_WITHIN = {"float32": 1e-3, "tensorfloat32": 1e-2}  # allows for another device than the one that trained

_restored: list[Model] = []  # in the worker, which serves one model


class _Given(Settings):
    """What `--set` may give: how to find the maps, the atlas, and the options that the folder withholds."""

    cohort: CohortSettings = CohortSettings()
    atlas: Path | None = None
    network: dict[str, Any] = {}
    fusion: dict[str, Any] = {}


def predict(
    model_dir: str | Path,
    data: str | Path,
    *,
    out: str | Path | None = None,
    explain: str | Path | None = None,
    block_mm: float = BLOCK_MM,
    plugins: str | Path | Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
    device: str = "cpu",
    score_all: bool = False,
) -> pd.DataFrame:
    """Applies an exported model to new maps of the kind that it was trained on, as `adpatch-bench predict` does.

    The maps are read, checked, smoothed and cropped as in a run. A warning is printed if their pipeline, smoothing or
    grid is not that of the training maps. A map that is far from the training maps in its scale or its amount of
    tissue, or that lacks a part of the brain, gets no probability. The result is for research, and is not a diagnosis.

    Args:
        model_dir: A folder that `export` wrote.
        data: A table, a folder of maps, or one map. It needs no labels, and covariates only if the model uses them.
        out: A CSV file to write the result to. Only an earlier result is replaced.
        explain: A folder for each person's occlusion map, `ID_occlusion.nii.gz`, and its picture. The map has the
            box's shape. It shows how far the log odds fall when a block is replaced by the mean training map.
            The folder also gets everybody's mean map, `group_mean.nii.gz`, and `group_regions.csv`.
        block_mm: The side of those blocks. Twice the side takes about an eighth of the time.
        plugins: The single-file plugins that define the model's methods. Installed plugins need no mention.
        settings: Dotted keys and their values: `atlas` and `cohort.*` as in a suite, such as
            `{"cohort.images": "mwp1*"}`, and any `network.*` or `fusion.*` option that the folder withholds.
        device: `"cpu"`, `"gpu"`, or `"auto"`, which takes an NVIDIA card if there is one.
        score_all: Give a probability even to a map that is unlike the training maps.

    Returns:
        A row for each person, sorted by ID, with `subject`, the `probability` of the positive class, and `problem`.
        For a map that is unlike the training maps, `probability` is NaN and `problem` says why. Otherwise it is empty.

    Raises:
        InputError: If the folder is damaged, a plugin is missing or has changed, or a map cannot be used.
        IncompleteError: If the disk or the memory runs out.

    Example:
        ```python
        scores = adpatch.predict("my-model", "new-maps/", explain="occlusion/")
        print(scores.sort_values("probability").tail())
        ```
    """
    table, maps = (None if path is None else Path(path) for path in (out, explain))
    files = [Path(plugins)] if isinstance(plugins, str | Path) else [Path(plugin) for plugin in plugins]
    given = layering.as_settings(settings)
    return apply_model(Path(model_dir), str(data), table, maps, block_mm, files, given, device, score_all)


def apply_model(
    folder: Path,
    data: str,
    out: Path | None,
    explain: Path | None,
    block_mm: float,
    plugins: Sequence[Path],
    settings: Sequence[str],
    device: str,
    score_all: bool,
) -> pd.DataFrame:
    """`predict`, with `settings` as `--set` takes them."""
    if not 1 <= block_mm <= 100:
        raise InputError(f"--block-mm {block_mm:g}: must be from 1 to 100")
    description, given, registry = read_description(folder), _read_settings(settings), Registry(plugins)
    network = _find_method(registry, "network", description.network, given.network)
    fusion = _find_method(registry, "fusion", description.fusion, given.fusion)
    saved = SavedModel(folder.absolute(), description, [path.absolute() for path in plugins], network, fusion)
    arithmetic = devices.Arithmetic(chosen_backend(), True, description.precision)
    software(arithmetic.backend)  # refuses a backend that is not installed
    cards = devices.find_cards(Placement(device).device, insist=False)[:1]
    atlas = read_atlas(given.atlas and expand_home(given.atlas), description.box) if explain else None
    _introduce(description)
    modality = description.training_maps.modality
    one_kind = f"The model was trained on {IMAGES[modality]}, and takes no other kind of image"
    if "modality" in given.cohort.model_fields_set and given.cohort.modality != modality:
        raise InputError(f"{_where('cohort', 'modality')}: remove this setting. {one_kind}")
    as_trained = {"modality": modality, "covariates": list(description.added_covariates)}
    as_text = [name for name, kind in description.added_covariates.items() if kind == "text"]
    with fixed_modality(modality, one_kind):
        cohort = load_unlabelled(data, given.cohort.model_copy(update=as_trained), as_text)
    cohort = with_tiv_in(cohort, description.tiv_unit)
    _require_covariates(cohort, registry, saved)
    _prepare_destinations(folder, expand_home(data), out, explain)

    with scratch_folder() as scratch, local.open_pool(arithmetic, cards, store := Store(scratch / "work")) as pool:
        restored = begin(pool, partial(_restore, saved))  # the framework loads while the maps are read
        with fixed_modality(modality, one_kind):
            dataset = _read_maps(cohort, description, given.cohort, store)
        people = _as_in_training(dataset.cohort.subjects, description)
        result = people[["subject"]].assign(probability=np.nan, problem=_problems(saved, dataset))
        _tell_problems(result, score_all)
        scored = people if score_all else people[result["problem"] == ""]
        if len(scored):
            task = partial(_score, dataset.path, scored, explain and explain.absolute(), atlas, block_mm)
            restored()
            with progress("Predicting", len(scored)) as advance:
                result.loc[scored.index, "probability"] = in_worker(pool, task, lambda _: advance())
    if out:
        write_csv(result, out)
    return result


def _as_in_training(subjects: pd.DataFrame, description: Description) -> pd.DataFrame:
    """The IDs and the model's covariates."""
    people = subjects.reindex(columns=["subject", *description.covariates])
    for name, kind in description.added_covariates.items():
        if kind == "number" and not pd.api.types.is_numeric_dtype(people[name]):
            raise InputError(f"The model's {name} is a number, but the table gives text; correct or empty that column")
    return people


def _problems(saved: SavedModel, dataset: Dataset) -> list[str]:
    """For each map, why it is unlike the training maps, or nothing."""
    description, count = saved.description, len(dataset.cohort.subjects)
    if not description.usual:
        say(
            "Warning: this model does not say what its training maps were like, so a broken map gets a probability "
            "like any other. Export it again to have each map checked."
        )
        return [""] * count
    mean, volumes = read_arrays(saved.folder / MEAN_MAP)["mean"], map(row_reader(dataset.path), range(count))
    figures = likeness.measure(volumes, dataset.cohort.subjects, mean, description.patches, description.box.voxel_mm)
    trained_on = description.counts["train_positive"] + description.counts["train_negative"]
    return likeness.problems(figures, description.usual, trained_on)


def _tell_problems(result: pd.DataFrame, score_all: bool) -> None:
    unlike = result[result["problem"] != ""]
    if unlike.empty:
        return
    outcome = "their probabilities may mean nothing" if score_all else "they get no probability"
    say(f"Warning: {len(unlike)} of {len(result)} maps are unlike the model's training maps, so {outcome}.")
    for subject, problem in unlike[["subject", "problem"]].to_numpy()[:NAMED]:
        say(f"  {subject}: {problem}")
    if not score_all:
        say("Look at these maps, and make them as the training maps were made. To score them anyway, add --score-all.")


def _restore(saved: SavedModel, _: object) -> None:
    """The worker's first task."""
    gc.disable()  # importing a framework and building models would set off many collections that find nothing
    _restored.append(Model(saved))
    gc.freeze()
    gc.enable()
    _require_unchanged(_restored[0])


def _score(
    array: Path,
    people: pd.DataFrame,
    explain: Path | None,
    atlas: Atlas | None,
    block_mm: float,
    finished: Callable[[str], None],
) -> list[float]:
    """The worker's second task: each probability, and each occlusion map. `people` is indexed by the array's rows."""
    model, description = _restored[0], _restored[0].description
    covariates, probabilities = people[description.covariates], []
    means = np.zeros((2, *description.box.shape))  # of the occlusion maps, and of their absolute values
    if explain:
        from adpatch.models import occlusion  # Matplotlib loads slowly
    for row, probability in zip(people.index, model.score(array, people.index.tolist(), covariates), strict=True):
        probabilities.append(probability)
        if explain:
            volume = row_reader(array)(row)
            falls = occlusion.occlusion_map(model, volume, covariates.loc[[row]], block_mm)
            occlusion.save_occlusion(explain, people["subject"][row], probability, volume, falls, description)
            means += np.stack([falls, np.abs(falls)]) / len(people)
        finished("")
    if explain and atlas:
        occlusion.save_group(explain, len(people), means[0], means[1], model, atlas)
    return probabilities


def _require_unchanged(model: Model) -> None:
    """The folder holds no code, so only its answers can show that today's code is the code that it was fitted with."""
    description = model.description
    if description.self_test is None:
        return
    gap = np.abs(np.subtract(model.self_test(), description.self_test)).max()
    if not gap <= SELF_TEST_WITHIN.get(description.precision, 0):
        origins = dict.fromkeys(f"{m.plugin} {m.version}".strip() for m in (description.network, description.fusion))
        raise InputError(
            f"The model no longer gives the answer that it gave when it was exported (a probability is off by "
            f"{gap:.2g}). Use the code that it was exported with ({' and '.join(origins)}), and the same value or "
            "file for each option that you give with --set."
        )


def _read_settings(settings: Sequence[str]) -> _Given:
    values = layering.merge(Document(), *map(layering.read_setting, settings)).values
    try:
        return _Given.model_validate(values)
    except ValidationError as error:
        raise InputError(*messages.explain(error, _Given, values, _where)) from error


def _where(*key: str | int) -> str:
    return f"--set {'.'.join(map(str, key))}"


def _find_method(registry: Registry, kind: str, saved: SavedMethod, given: dict[str, Any]) -> MethodChoice:
    """The model's network or fusion, among the installed plugins and the files that the user names."""
    # A single file may have been renamed. The self-test shows whether it is the same code.
    owners = [saved.plugin, *(plugin.name for plugin in registry.files)]
    offers = [plugin.name for plugin in registry.plugins if saved.name in plugin.methods[kind]]
    owner = next((name for name in owners if name in offers), None)
    if owner is None:
        way_out = f"install {saved.plugin} {saved.version}; `adpatch-bench plugins` lists what is installed"
        if not saved.version:
            way_out = f"get {saved.plugin} from the model's author, read it, and name it with --plugin"
        raise InputError(f"The model needs the {kind} '{saved.name}', which no plugin here offers; {way_out}")
    if problems := [
        *(f"{_where(kind, name)}: the model fixes this option; remove it" for name in given.keys() - saved.withheld),
        *(
            f"The model's {kind} '{saved.name}' had an option that could be a path, which a model folder never holds; "
            f"give the value that it was trained with, as {_where(kind, name)}=VALUE"
            for name in saved.withheld
            if name not in given
        ),
    ]:
        raise InputError(*problems)

    name = f"{owner}:{saved.name}"
    _refuse_files(kind, saved, saved.options)
    try:
        method_class = registry.find(kind, name)[1]
        method = with_options(method_class, saved.options | given)
    except OptionError as error:
        raise InputError(f"The model's {kind} '{saved.name}': {error.message}") from error
    except ValidationError as error:
        where = partial(_where, kind) if given else lambda *key: f"the model's {'.'.join(map(str, (kind, *key)))}"
        problems = messages.explain(error, method_class, saved.options | given, where)
        raise InputError(*problems, f"The model was exported with {saved.plugin} {saved.version}".strip()) from error
    # Only the method knows whether a plain word is a path.
    typed = method.model_dump(by_alias=True)
    _refuse_files(kind, saved, [typed.get(option) for option in saved.options])
    return MethodChoice(name=name, **options_of(method))


def _refuse_files(kind: str, saved: SavedMethod, value: Any) -> None:
    """A method might run a file that an option names, so no such option may come from the folder."""
    if isinstance(value, Path) or (isinstance(value, str) and not PLAIN_WORDS.fullmatch(value)):
        raise InputError(
            f"The model's options for the {kind} '{saved.name}' name a file, which export never writes; {COPY_AGAIN}"
        )
    if isinstance(value, dict | list | tuple | set | frozenset):
        for item in value.items() if isinstance(value, dict) else value:
            _refuse_files(kind, saved, item)


def _introduce(description: Description) -> None:
    positive, negative = description.class_names
    say(
        f"Model: {description.arm!r} of {description.suite!r}, repeat {description.repeat}. "
        f"It gives the probability of {positive!r} against {negative!r}."
    )
    if description.training_maps.pipeline == "synthetic":
        say("Warning: this model was trained on a SYNTHETIC cohort, so it says nothing about real people.")
    if description.shuffled_labels:
        say("Warning: this model is a control that was trained on shuffled labels, so its answers mean nothing.")


def _require_covariates(cohort: Cohort, registry: Registry, saved: SavedModel) -> None:
    problems = []
    network = registry.create("network", saved.network.name, saved.network.options)
    needed = [*network.covariates, *registry.create("fusion", saved.fusion.name, saved.fusion.options).covariates]
    needed += [name for name in network.optional_covariates if name in saved.description.covariates]
    needed = list(dict.fromkeys([*needed, *saved.description.normalise.adjust_for]))
    for covariate in needed:
        lacking = cohort.subjects["subject"][cohort.subjects.reindex(columns=[covariate])[covariate].isna()]
        if len(lacking):
            problems.append(
                f"The model needs everyone's {covariate}, which is missing for {_some(lacking)}; "
                f"give a table that has the columns {listed(['subject', 'path', *needed])}"
            )
    if problems:
        raise InputError(*problems)


def _prepare_destinations(folder: Path, data: Path, out: Path | None, explain: Path | None) -> None:
    """Refuses a place that would lose or expose something, and finds out now whether the others can be written."""
    if out and out.exists():
        if not out.is_file():
            raise InputError(f"--out {out}: is not a file; give the name of a CSV file")
        with out.open("rb") as file:
            if file.readline(100) not in (*HEADERS, b""):
                raise InputError(f"--out {out}: exists, and is not an earlier prediction; give another name")
    if explain and data.is_dir() and explain.resolve().is_relative_to(data.resolve()):
        raise InputError(f"--explain {explain}: lies inside {data}, where its maps would pass for scans; give another")
    for option, path, place in (("--out", out, out and out.parent), ("--explain", explain, explain)):
        if not (path and place):
            continue
        if path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{option} {path}: lies inside the model folder, which must name nobody; give another")
        try:
            place.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=place).close()
        except OSError as error:
            raise InputError(f"{option} {path}: cannot be written ({error.strerror}); give another") from error


def _read_maps(cohort: Cohort, description: Description, settings: CohortSettings, store: Store) -> Dataset:
    """Reads the maps, and says all that a run's report would say about them."""
    try:
        dataset = load_dataset(cohort, description.box, settings, store, allow_copies=True)
    except OSError as error:
        if not is_disk_full(error):
            raise
        megabytes = 4 * np.prod(description.box.shape) * len(cohort.subjects) / 1e6
        raise IncompleteError(
            f"The temporary folder is full: these maps need {megabytes:,.0f} MB there. Set TMPDIR to a larger one."
        ) from error
    subjects, exclusions = dataset.cohort.subjects, dataset.cohort.exclusions
    say(f"Data: {len(subjects)} {'map' if len(subjects) == 1 else 'maps'}, one for each person")
    for reason, items in exclusions.groupby("reason", sort=False)["item"]:
        say(f"Not used: {_some(items)}: {reason}")
    warnings = [*dataset.warnings, *_differences(description.training_maps, Origin.of(dataset))]
    if subjects["outlier"].any():
        warnings.append(f"The maps of {_some(subjects['subject'][subjects['outlier']])} are unusual; look at them.")
    for warning in warnings:
        say(f"Warning: {warning}")
    return dataset


def _differences(trained: Origin, given: Origin) -> Iterator[str]:
    for (what, then), now in zip(trained.in_words().items(), given.in_words().values(), strict=True):
        if then and then != now:  # a synthetic cohort has no grid
            yield f"These maps' {what} ({now}) is not the training maps' ({then}), so the model may misjudge them."


def _some(names: pd.Series) -> str:
    more = f" and {len(names) - NAMED} more" if len(names) > NAMED else ""
    return ", ".join(map(str, names[:NAMED])) + more
