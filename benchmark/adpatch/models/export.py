"""Exports one repeat of one arm. A run keeps no weights, so that repeat is fitted again and checked against the run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adpatch._util.console import progress, say
from adpatch.analysis.metrics import METRICS
from adpatch.analysis.results import Results
from adpatch.cohort.head_size import tiv_unit
from adpatch.errors import IncompleteError, InputError, did_you_mean
from adpatch.fitting.fit import Outputs
from adpatch.fitting.job import Job, Recipe
from adpatch.models import likeness, refit
from adpatch.models.folder import (
    DESCRIPTION,
    MEAN_MAP,
    Description,
    Origin,
    SavedMethod,
    write_arrays,
    write_description,
)
from adpatch.models.restored import SavedModel
from adpatch.models.scratch import scratch_folder
from adpatch.models.tasks import in_worker, in_workers
from adpatch.records.record import Record
from adpatch.registry import KINDS
from adpatch.report.content.findings import Findings
from adpatch.report.content.geometry import PLACE, patch_at
from adpatch.report.content.privacy import SMALLEST_GROUP, Censor
from adpatch.study.places import require_mounted
from adpatch.study.runner import stored_results
from adpatch.study.schedule import Schedule, schedule
from adpatch.study.study import Study, open_study
from adpatch.suite.layering import as_settings
from adpatch.suite.method_options import options_of
from adpatch.suite.settings import MethodChoice
from adpatch.volumes.array import row_reader
from adpatch.workers.engine import Placement

TOLERANCE = 1e-5  # between a probability of the run and that of the exported model


def export(
    suite: str | Path,
    arm: str,
    model_dir: str | Path,
    *,
    repeat: int = 0,
    data: str | Path | None = None,
    work: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    jobs: int | None = None,
) -> Path:
    """Writes one trained model of a study as a folder that stands alone, as `adpatch-bench export` does.

    A run keeps no weights, so this fits the repeat again. That takes as long as the repeat took in the run. The folder
    is written only if its model gives the run's stored test probabilities within 1e-5. It holds no participant's ID,
    map or path.

    Args:
        suite: The YAML file, or the name of the built-in suite, that was run.
        arm: One of its arms. For a `best_of` arm, the model is that of the arm which was chosen in this repeat.
        model_dir: The folder to write. It must be new or empty.
        repeat: Which repeat's model to take, counting from 0.
        data: The data that the run was given.
        work: The run's private folder. By default `.adpatch`.
        settings: The settings that the run was given.
        device: `"cpu"` or `"gpu"` chooses among studies that ran on both. The model is always fitted on the kind of
            device that its study ran on.
        jobs: The number of worker processes. By default the cores, the memory and the cards decide.

    Returns:
        The folder.

    Raises:
        InputError: If the input is bad, a method cannot be exported, or the new fit differs from the run's.
        IncompleteError: If that repeat has not been trained.

    Example:
        ```python
        adpatch.run("paper", data="cohort.csv", only=["cubic48"])
        adpatch.export("paper", "cubic48", "my-model", data="cohort.csv")
        ```
    """
    placement = Placement(device, jobs)
    with open_study(suite, data, None, work, as_settings(settings), placement, training=False) as study:
        export_model(study, arm, repeat, Path(model_dir))
    return Path(model_dir)


def export_model(study: Study, arm: str, repeat: int, folder: Path) -> None:
    """`study` was opened without training. Whatever can be refused before the first fit, is."""
    _require_free(folder)
    require_mounted(study.written, {"MODEL_DIR": folder})
    known = [*study.written.arms, *study.written.best_of]
    if arm not in known:
        raise InputError(f"{arm}: no such arm runs in {study.written.name}; {did_you_mean(arm, known)}")
    if repeat not in range(study.suite.repeats):
        raise InputError(f"--repeat {repeat}: the study's repeats are numbered from 0 to {study.suite.repeats - 1}")
    try:
        record, results = stored_results(study)
    except IncompleteError as error:
        raise IncompleteError(
            f"Nothing has been trained with these settings and data in {study.store.work}. Run the suite first, or "
            "give the --data, --set and --work that it ran with."
        ) from error
    for reason in _of(results.missing, arm, repeat)["reason"]:
        raise IncompleteError(f"{arm}, repeat {repeat}: has no result ({reason}); finish the run first")
    chosen = next(iter(_of(results.choices, arm, repeat)["chosen"]), arm)
    with schedule(study, [chosen], like=record) as work:
        _Export(work, record, results, arm, repeat).write(folder)


def _of(table: pd.DataFrame, arm: str, repeat: int) -> pd.DataFrame:
    return table[(table["arm"] == arm) & (table["repeat"] == repeat)]


class _Export:
    def __init__(self, work: Schedule, record: Record, results: Results, arm: str, repeat: int) -> None:
        self.work, self.record, self.results, self.arm, self.repeat = work, record, results, arm, repeat
        study, planned = work.study, work.repeats
        self.study, self.chosen = study, planned[0].arm
        self.ingredients = planned[0].ingredients
        job = planned[repeat].job
        self.job: Job = replace(job, parts={name: job.parts[name] for name in ("train", "validation", "test")})
        self.patches = planned[repeat].patches
        self.tested = study.dataset.cohort.subjects["subject"].iloc[job.parts["test"].rows]
        self.recipes = job.networks[0].recipe, job.fusions[0].recipe

    def write(self, folder: Path) -> None:
        self._require_possible()
        work, job = self.work, self.job
        work.choose_workers([job], {fit.key for fit in job.fits})
        say(f"Fitting {job.label} again, because a run keeps no weights.")
        # The workers stop before the unfinished folder is deleted.
        with _whole_or_not_at_all(folder) as draft, work.engine.pool as pool:
            mean = self._mean_map()
            description = self._describe(self._fit(draft), mean)
            write_arrays(draft / MEAN_MAP, {"mean": mean})
            network, fusion = (MethodChoice(name=recipe.name, **recipe.options) for recipe in self.recipes)
            saved = SavedModel(draft, description, job.plugins, network, fusion)
            probabilities, self_test = in_worker(pool, partial(refit.try_saved, saved, job.parts["test"]))
            gap = self._gap(probabilities, self.results.predictions)
            if gap > TOLERANCE:
                raise InputError(
                    f"The saved model differs from the fitted one, by up to {gap:.2g} in probability, so nothing was "
                    f"written. The `state` or the restore() of '{network.name}' or '{fusion.name}' loses something; "
                    "`adpatch-bench plugins test` shows which."
                )
            if self_test is None:
                say("Warning: The method cannot score the mean map, so `predict` will not notice if its code changes.")
            write_description(draft, description.model_copy(update={"self_test": self_test}))
        say(f"The model gives the run's probabilities for its {len(self.tested)} test subjects.")

    def _require_possible(self) -> None:
        for recipe in self.recipes:
            method: Any = self.study.registry.find(recipe.kind, recipe.name)[1]
            if method.restore is getattr(KINDS[recipe.kind], "restore", None):
                raise refit.cannot_export(recipe, "it defines no restore()")
        count = min(len(stage.parts["train"].rows) for _, stage in self.job.stages(self.job.networks[0]))
        if count < SMALLEST_GROUP:
            raise InputError(
                f"{self.job.label}: was trained on {count} people, and a model of so few would give their maps away; "
                f"train on {SMALLEST_GROUP} or more"
            )
        stored = [patch_at(place) for place in self._stored(self.results.patches, self.chosen)[PLACE].to_numpy()]
        if stored and stored != self.patches:  # an older study may not know its patches
            raise self._differs("the sampler now chooses other patches")

    def _fit(self, draft: Path) -> list[int]:
        """Fits and saves everything, and returns the length of each patch's features."""
        job, pool, stored = self.job, self.work.engine.pool, self.results.patch_predictions
        outputs: dict[int, dict[str, Outputs]] = {}
        tasks = [partial(refit.refit_network, job, patch, draft) for patch in range(len(job.networks))]
        seconds = self._stored(self.results.fits, self.chosen).set_index("patch")["seconds"].to_dict()  # in the run
        with progress("Fitting", len(job.fits), lambda: sum(seconds.values()) / pool.size) as advance:
            for number, parts in in_workers(pool, tasks):
                # A shared network has a column for each patch, and a bag's scores are checked through its fusion.
                columns = np.column_stack([parts["test"].probabilities]).T
                for patch, scores in enumerate(() if job.cutting.layout == "bag" else columns, number):
                    self._require_same(scores, stored[stored["patch"] == patch], f"the network of patch {patch}")
                outputs[number] = parts
                seconds.pop(number, None)
                advance()
            in_order = [outputs[patch] for patch in sorted(outputs)]
            scores = in_worker(pool, partial(refit.refit_fusion, job, in_order, draft))
            self._require_same(scores, self.results.predictions, "the fusion")
            seconds.clear()
            advance()
        return [patch.shape[1] for parts in in_order for patch in parts["test"].by_patch()]

    def _stored(self, table: pd.DataFrame, arm: str) -> pd.DataFrame:
        return _of(table, arm, self.repeat)

    def _gap(self, probabilities: Sequence[float] | np.ndarray, table: pd.DataFrame) -> float:
        """The largest difference from the run's test probabilities."""
        stored = self._stored(table, self.chosen).set_index("subject")["probability"]
        if set(stored.index) != set(self.tested):
            raise self._differs("the test set now holds other people")
        return float(np.abs(stored[self.tested].to_numpy(float) - probabilities).max())

    def _require_same(self, probabilities: np.ndarray, table: pd.DataFrame, what: str) -> None:
        if (gap := self._gap(probabilities, table)) > TOLERANCE:
            raise self._differs(f"{what} now gives test probabilities that differ by up to {gap:.2g}")

    def _differs(self, how: str) -> InputError:
        record, suite = self.record, self.study.suite
        then = record.ingredients.get(self.chosen, {})
        if changed := [name for name, value in self.ingredients.items() if then.get(name, value) != value]:
            advice = (
                f"Since that run, with adpatch-bench {record.release}, {' and '.join(changed)} changed. "
                "Run the suite again and then export, or go back to the software that the run used."
            )
        elif not suite.deterministic and record.device == "gpu":
            advice = "With `deterministic: false`, no two fits are the same. Run the suite without it, and then export."
        else:
            advice = (
                f"Export on the hardware that the run used ({self.results.environment.get('hardware') or 'unknown'}), "
                "or run the suite here with another --work. If this is that hardware, a method draws random numbers "
                "from somewhere other than its `rng`."
            )
        return InputError(
            f"{self.job.label}: fitting it again does not give the model of the study {self.record.name}: {how}. "
            f"The study's scores would not be this model's, so nothing was written.\n{advice}"
        )

    def _training_maps(self) -> Iterator[np.ndarray]:
        train = self.job.parts["train"]
        return map(row_reader(train.volumes), train.rows)

    def _mean_map(self) -> np.ndarray:
        total = sum(self._training_maps(), np.zeros(self.study.suite.box.shape))
        return (total / len(self.job.parts["train"].rows)).astype(np.float32)

    def _describe(self, feature_lengths: list[int], mean: np.ndarray) -> Description:
        suite, dataset, censor = self.study.suite, self.study.dataset, Censor(self.results)
        counts = self._stored(self.results.counts, self.arm).drop(columns=["arm", "repeat"])
        people = dataset.cohort.subjects.iloc[self.job.parts["train"].rows]
        figures = likeness.measure(self._training_maps(), people, mean, self.patches, suite.box.voxel_mm)
        credits = [dataset.cohort.credit]
        if self.job.pretraining:
            labels = self.job.pretraining.parts["train"].labels
            counts = counts.assign(pretrain_positive=labels.count(1), pretrain_negative=labels.count(0))
            credits.append(self.study.datasets["pretrain_cohort"].cohort.credit)
        return Description(
            release=version("adpatch-bench"),
            created=datetime.now(UTC).date(),
            suite=censor.text(suite.name),
            arm=censor.text(self.arm),
            repeat=self.repeat,
            chosen_arm=censor.text(self.chosen),
            labels={"positive": suite.cohort.positive, "negative": suite.cohort.negative},
            shuffled_labels=suite.arms[self.chosen].shuffle_labels,
            counts={str(name): int(count) for name, count in counts.iloc[0].items()},
            scores=self._scores(),
            training_maps=Origin.of(dataset),
            usual=likeness.summarise(figures),
            credit=" ".join(filter(None, dict.fromkeys(credits))),
            box=suite.box,
            downsample=suite.downsample,
            layout=self.job.cutting.layout,
            normalise=self.job.cutting.normalise,
            precision=suite.precision,
            batch_size=self.recipes[0].training.batch_size,
            covariates=list(self.job.parts["train"].covariates),
            added_covariates={
                name: "number" if pd.api.types.is_numeric_dtype(dataset.cohort.subjects[name]) else "text"
                for name in dataset.cohort.added_covariates
            },
            tiv_unit=tiv_unit(dataset.cohort),
            network=self._saved(self.recipes[0], censor),
            fusion=self._saved(self.recipes[1], censor),
            patches=self.patches,
            feature_lengths=feature_lengths,
        )

    def _scores(self) -> dict[str, dict[str, float | None]]:
        findings, scores = Findings(self.results), {}
        for name, table in (("test", findings.scores), ("second_cohort", findings.second_scores)):
            if table is not None:
                columns = [column for column in table if str(column).removesuffix("_whole") in METRICS]
                scores[name] = self._stored(table, self.arm)[columns].iloc[0]
                scores[f"{name}_mean_over_repeats"] = table.loc[table["arm"] == self.arm, columns].mean()
        return {
            name: {str(metric): None if pd.isna(value) else round(value, 6) for metric, value in row.items()}
            for name, row in scores.items()
        }

    def _saved(self, recipe: Recipe, censor: Censor) -> SavedMethod:
        """The method without any option that could be a path or an ID. One that has its default needs no value."""
        plugin, method = self.study.registry.find(recipe.kind, recipe.name)
        public = {name: value for name, value in recipe.options.items() if censor.option(value) == value}
        defaults = options_of(method.model_construct())
        private = [name for name in recipe.options if name not in public]
        withheld = [name for name in private if recipe.options[name] != defaults.get(name)]
        name = recipe.name.rpartition(":")[2]
        return SavedMethod(name=name, plugin=plugin.name, version=plugin.version, options=public, withheld=withheld)


def _require_free(folder: Path) -> None:
    if (folder.exists() or folder.is_symlink()) and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: exists, and export replaces nothing; give a new or an empty folder")


@contextmanager
def _whole_or_not_at_all(folder: Path) -> Iterator[Path]:
    """Yields a draft whose files become the folder's if the block ends well."""
    # An empty folder may be a mount, which cannot be replaced. So it is filled, with the description last.
    filling = folder.is_dir()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder if filling else folder.parent) as scratch:
        draft = scratch / "model"
        draft.mkdir()
        yield draft
        if folder.exists() and (not folder.is_dir() or any(each.name != scratch.name for each in folder.iterdir())):
            raise InputError(f"{folder}: something else wrote there meanwhile; give a new or an empty folder")
        if not filling:
            draft.rename(folder)
            return
        for file in sorted(draft.iterdir(), key=lambda file: file.name == DESCRIPTION):
            file.rename(folder / file.name)
