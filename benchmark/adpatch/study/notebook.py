"""A study as a script or a notebook sees it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import pandas as pd
from pydantic import ValidationError

from adpatch._util.console import say
from adpatch.analysis.results import Results
from adpatch.contracts import Patch, Sampler, Training, TrainingSet
from adpatch.errors import InputError, LeakError, did_you_mean
from adpatch.fitting.job import Part, Recipe
from adpatch.fitting.keys import chosen_backend
from adpatch.records.collect import splits_table
from adpatch.report.content.comparison import verdict_frames
from adpatch.report.content.findings import Findings
from adpatch.report.figures.brain import plot_patches
from adpatch.report.figures.canvas import encode
from adpatch.study.planning import Planner
from adpatch.study.runner import stored_results, what_is_missing
from adpatch.study.study import Study, open_study
from adpatch.suite.layering import as_settings
from adpatch.suite.method_options import options_of
from adpatch.suite.settings import MethodChoice

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def load_study(
    suite: str | Path,
    *,
    data: str | Path | None = None,
    work: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> "StudyView":
    """Opens a suite on a cohort, to look at. It trains nothing and writes no report.

    The maps are read into the work folder as a run reads them, so a later run finds them there.

    Args:
        suite: A YAML file, or the name of a built-in suite such as `"paper"`.
        data: A cohort table, a folder of maps, `"synthetic"` or `"oasis"`. By default the suite's own. If the suite
            names none either, the study is its rehearsal.
        work: The private folder. By default `.adpatch`.
        settings: Dotted keys of the suite and their values, as with `--set`. To see a run's results, give its settings.

    Returns:
        The study. Its cohort and its training sets are there at once, and its results after a run.

    Raises:
        InputError: If the suite or the data are bad.

    Example:
        ```python
        study = adpatch.load_study("paper", data="cohort.csv")
        print(study.cohort.groupby("diagnosis")["age"].mean())
        ```
    """
    with open_study(suite, data, None, work, as_settings(settings), training=False) as study:
        return StudyView(study)


class StudyView:
    """One suite on one cohort, as `load_study` returns it.

    Each table is a copy that you may change. Those with a `subject` column are private. The results are read when one
    of them is first used, so load the study again after more training, or after `prune`.

    Example:
        ```python
        study = adpatch.load_study("paper", data="cohort.csv")
        patches = study.sample(MySampler(size=32))
        study.plot_patches(patches).savefig("patches.png")
        print(study.scores.groupby("arm")["auc"].mean())  # after a run
        ```
    """

    def __init__(self, study: Study) -> None:
        self._study, self._suite, self._dataset = study, study.suite, study.dataset
        self._planner = Planner(study, "cpu", chosen_backend())  # it only samples, so the device does not matter

    def __repr__(self) -> str:
        people, suite = len(self._dataset.digests), self._suite
        return f"<Study {suite.name!r}: {people} people, {len(self.arms)} arms, {suite.repeats} repeats>"

    @property
    def arms(self) -> list[str]:
        """The names of the arms, with sweeps expanded and `best_of` arms last."""
        return [*self._suite.arms, *self._suite.best_of]

    @property
    def cohort(self) -> pd.DataFrame:
        """A row for each person: `subject`, `label` (1 is positive), `diagnosis`, `path` and the known covariates."""
        return self._dataset.cohort.subjects.copy()

    @property
    def splits(self) -> pd.DataFrame:
        """A row for each repeat and person: `repeat`, `subject` and `part` (train, validation or test)."""
        return splits_table(self._study.splits, self._dataset)

    def training_set(self, repeat: int = 0) -> TrainingSet:
        """What a sampler is given in one repeat: its training subjects, and nobody else.

        Args:
            repeat: The repeat's number, from 0.

        Returns:
            The whole training set with its true labels, as for an arm without `train_fraction` or `shuffle_labels`.
            Its `volumes` have the shape (subjects, x, y, z), and are read from disk when they are indexed.

        Raises:
            InputError: If there is no such repeat, or the cohort is too small to split.

        Example:
            ```python
            train = study.training_set(0)
            patients = train.volumes[train.labels == 1].mean(axis=0)
            ```
        """
        self._require_repeat(repeat)
        return self._planner.training_set(self._train(repeat), int(repeat))

    def sample(self, sampler: Sampler | str, repeat: int = 0) -> list[Patch]:
        """Runs a sampler on one repeat's training set, with the seed, the checks and the leak guards of a run.

        Args:
            sampler: An instance of your own sampler, or the name of an arm, whose sampler then runs as in that arm.
            repeat: The repeat's number, from 0.

        Returns:
            The patches that a run would cut.

        Raises:
            InputError: If there is no such repeat or arm, or your sampler keeps something from another repeat.
            ValueError: If your sampler returns no patch, or one that leaves the box.

        Example:
            ```python
            mine, theirs = study.sample(MySampler(size=32)), study.sample("cubic48")
            ```
        """
        self._require_repeat(repeat)
        if isinstance(sampler, str):
            if sampler not in self._suite.arms:
                raise InputError(f"{sampler}: no such arm has a sampler; {did_you_mean(sampler, self._suite.arms)}")
            return self._planner.plan_repeat(sampler, int(repeat)).patches
        if not isinstance(sampler, Sampler):
            raise InputError(f"{sampler!r}: give an instance of a sampler, such as MySampler(), or an arm's name")
        try:
            return self._planner.sample(self._recipe(sampler), self._train(repeat), int(repeat), sampler)[0]
        except LeakError as error:
            raise InputError(f"{type(sampler).__name__} is refused: {error}. {error.advice}") from error

    def plot_patches(self, patches: Sequence[Patch] | Mapping[str, Sequence[Patch]]) -> "Figure":
        """Draws patches on three slices of the cohort's mean map, with the left hemisphere on the left.

        Args:
            patches: One list of patches, or a list for each name. Each distinct list gets a panel.

        Returns:
            A Matplotlib figure. A notebook shows it, and its `savefig` writes it.

        Raises:
            ValueError: If a list is empty, or a patch does not fit the box.

        Example:
            ```python
            study.plot_patches({arm: study.sample(arm) for arm in ("cubic48", "roi64")})
            ```
        """
        figure = plot_patches(self._dataset, self._suite.box, patches)
        # Without this, a notebook shows a figure only after pyplot has been used.
        vars(figure)["_repr_png_"] = partial(encode, figure, synthetic=False, form="png")
        return figure

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each finished `arm` and `repeat`, with the metrics as fractions, as in the report's scores.csv.

        `acc`, `sen`, `spe`, `f1`, `auc`, `ppv`, `npv` and `bacc` are of the matched test set. The same names with
        `_whole` are of the whole test set.

        Raises:
            IncompleteError: If nothing has been trained.
        """
        return self._findings.scores.copy()

    @property
    def verdicts(self) -> dict[str, pd.DataFrame]:
        """The tests on AUC, in percent, as in the report's files of the same names.

        For each comparison `KEY` of the suite, `KEY-verdict` has a row for each pair of arms: `first`, `second`,
        `difference`, `low`, `high`, `df`, `detectable`, `p` and `p_holm`. `KEY-chance` tests each arm against chance.
        With `test_data`, there is also `KEY-second-cohort-verdict`. What could not be tested is NaN.

        Raises:
            IncompleteError: If nothing has been trained.
        """
        return verdict_frames(self._results)

    @property
    def predictions(self) -> pd.DataFrame:
        """A row for each test subject of each finished repeat.

        The columns are `arm`, `repeat`, `subject`, `label`, `probability`, and `matched`, which says whether the
        person is in the matched test set.

        Raises:
            IncompleteError: If nothing has been trained.
        """
        return self._results.predictions.copy()

    @property
    def patches(self) -> pd.DataFrame:
        """A row for each `arm`, `repeat` and `patch` of the run, as in the report's patches.csv.

        It has the corner `x`, `y`, `z` and `size_x`, `size_y`, `size_z` in voxels, the centre in MNI millimetres, and
        the `acc` and `auc` of that patch's own network. These are test scores, so do not choose patches by them.

        Raises:
            IncompleteError: If nothing has been trained.
        """
        return self._findings.patches.copy()

    @cached_property
    def _results(self) -> Results:
        with self._study.store.in_use():
            results = stored_results(self._study)[1]
        if len(results.missing):
            say(what_is_missing(results))
        return results

    @cached_property
    def _findings(self) -> Findings:
        return Findings(self._results)

    def _train(self, repeat: int) -> Part:
        rows = self._study.splits[repeat].train
        return self._planner.part(self._dataset, rows, self._study.labels[rows])

    def _recipe(self, sampler: Sampler) -> Recipe:
        """That of the suite's plugin which has this class, so that a run's guard knows what the sampler did here."""
        registry, options = self._study.registry, options_of(sampler)
        for plugin in registry.plugins:
            for name, offered in plugin.methods["sampler"].items():
                if offered.__qualname__ == type(sampler).__qualname__:
                    with suppress(ValidationError, InputError):  # a namesake
                        choice = MethodChoice(name=f"{plugin.name}:{name}", **options)
                        return self._planner.recipe("sampler", choice, Training())
        return Recipe("sampler", "", {}, source=uuid4().hex)  # no run can use it, so only its files matter

    def _require_repeat(self, repeat: int) -> None:
        if repeat not in range(self._suite.repeats):
            raise InputError(f"repeat {repeat}: the study's repeats are numbered from 0 to {self._suite.repeats - 1}")
