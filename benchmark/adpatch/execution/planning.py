"""Turns a study into jobs: splits, patches, seeds and the store's keys."""

import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from adpatch._util.hashing import digest, seeded, seeded_for_plugin
from adpatch.contracts import Patch, Training, TrainingSet
from adpatch.errors import InputError, OptionError
from adpatch.execution.job import Fit, Job, Part, Recipe
from adpatch.execution.keys import method_source, software
from adpatch.registry.plugin import explain
from adpatch.sampling.patches import crop, sample
from adpatch.sampling.splits import Split
from adpatch.suite.method_options import options_of
from adpatch.suite.settings import MethodChoice, Tuned
from adpatch.volumes.dataset import Dataset

if TYPE_CHECKING:
    from adpatch.execution.study import Study


@dataclass(frozen=True)
class ArmRepeat:
    """One repeat of one arm. Its job has that arm's fusion alone."""

    arm: str
    repeat: int
    split: Split
    tested_on: str  # a fingerprint of its test set
    job: Job
    ingredients: dict[str, str]  # hashes of what its keys are made of, named for users

    @property
    def patches(self) -> list[Patch]:
        return [fit.patch for fit in self.job.networks if fit.patch]


class Planner:
    def __init__(self, study: "Study", device: str, backend: str) -> None:
        self.study, self.suite, self.device = study, study.suite, device
        self.software = software(backend)
        self.labels = study.dataset.cohort.subjects["label"].to_numpy()
        self._sources: dict[str, str] = {}

    def plan(self, arms: Iterable[str]) -> list[ArmRepeat]:
        """Every repeat of the arms. Whatever cannot work is reported in one pass."""
        planned, problems = [], []
        for arm in arms:
            try:
                problems += self._lacking_covariates(arm)
                planned += [self._arm_repeat(arm, repeat) for repeat in range(self.suite.repeats)]
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(*problems)
        return planned

    def recipe(self, kind: str, choice: MethodChoice, training: Training) -> Recipe:
        options = options_of(self.study.registry.create(kind, choice.name, choice.options))
        return Recipe(kind, choice.name, options, self._source(kind, choice), training)

    def networks(
        self, recipe: Recipe, patches: list[Patch], parts: dict[str, Part], *seed: object
    ) -> tuple[list[Fit], dict[str, str]]:
        """A fit for each patch, and the ingredients that their keys share."""
        ingredients = {
            "the images": self._voxels,
            "the split, labels or covariates": digest({n: (p.rows, p.labels, p.covariates) for n, p in parts.items()}),
            "downsample": digest(self.suite.downsample),
            "the seed": digest(self.suite.seed, *seed),
            "the device or its precision": digest(self.device, self.suite.precision, self.suite.deterministic),
            **{f"the {name}": digest(value) for name, value in self.software.items()},
            **_ingredients(recipe),
        }
        shared = digest(ingredients)
        places = [(patch.corner, patch.size) for patch in patches]
        return [
            Fit(digest(shared, place), digest(self.suite.seed, *seed, "network", place), recipe, patch)
            for patch, place in zip(patches, places, strict=True)
        ], ingredients

    def part(self, dataset: Dataset, rows: np.ndarray, labels: Iterable[int] = ()) -> Part:
        covariates = dataset.cohort.covariates.iloc[rows].astype(object)
        values = {str(name): column.where(column.notna(), np.nan).tolist() for name, column in covariates.items()}
        return Part(dataset.path, rows.tolist(), values, [int(label) for label in labels])

    @cached_property
    def _voxels(self) -> str:
        return digest([dataset.digests for dataset in (self.study.dataset, self.study.test_dataset) if dataset])

    def _arm_repeat(self, name: str, repeat: int) -> ArmRepeat:
        suite, arm = self.suite, self.suite.arms[name]
        rows = self.study.split(name, repeat)
        tested_on = digest(self.study.dataset.fingerprint, rows.test.tolist())
        tuned = self._tuned(name, repeat, tested_on)
        parts = self._parts(rows, repeat, arm.shuffle_labels)
        patches = self._patches(name, repeat, parts["train"], tested_on)
        choice = arm.network.model_copy(update=tuned.network)
        network = self.recipe("network", choice, suite.capped(arm.training, tuned.training))
        networks, ingredients = self.networks(network, patches, parts, repeat)

        recipe = self.recipe("fusion", arm.fusion, arm.fusion_training)
        key = digest([fit.key for fit in networks], _ingredients(recipe))
        fusion = Fit(key, digest(suite.seed, repeat, "fusion"), recipe)
        ingredients |= _ingredients(recipe) | {"the patches": digest([patch.model_dump() for patch in patches])}
        label = f"{name}, repeat {repeat}"
        job = Job(
            label, self.study.store.work, suite.plugins, self.software, parts, suite.downsample, networks, [fusion]
        )
        return ArmRepeat(name, repeat, rows, tested_on, job, ingredients)

    def _tuned(self, name: str, repeat: int, tested_on: str) -> Tuned:
        per_repeat = self.suite.arms[name].per_repeat
        where = self.suite.where("arms", name, "per_repeat")
        if per_repeat and repeat not in per_repeat:
            raise InputError(f"{where}: has nothing for repeat {repeat}; tune it too, or set `repeats: {repeat}`")
        tuned = per_repeat.get(repeat, Tuned())
        if tuned.tested_on not in (None, tested_on):
            raise InputError(f"{where}: was tuned on another cohort or split, perhaps on our test subjects; tune again")
        return tuned

    def _parts(self, rows: Split, repeat: int, shuffle: bool) -> dict[str, Part]:
        dataset, second = self.study.dataset, self.study.test_dataset
        rng = seeded(self.suite.seed, repeat, "shuffle")
        parts = {}
        for name, members in (("train", rows.train), ("validation", rows.validation)):
            labels = self.labels[members]
            parts[name] = self.part(dataset, members, rng.permutation(labels) if shuffle else labels)
        parts["test"] = self.part(dataset, rows.test)
        if second:
            parts["second"] = self.part(second, np.arange(len(second.digests)))
        return parts

    def _patches(self, name: str, repeat: int, train: Part, tested_on: str) -> list[Patch]:
        choice, box, store = self.suite.arms[name].sampler, self.suite.box, self.study.store
        seed = self.suite.seed, repeat, "sampler"
        method = choice.options, self._source("sampler", choice), self.software["library versions"]["numpy"]
        key = digest(method, tested_on, train.rows, train.labels, self._voxels, box.model_dump(), seed)
        with store.claim(key):  # so that shards agree, even on a sampler that ignores its seed
            if entry := store.load("patches", key):
                return [Patch(**patch) for patch in entry.meta]
            volumes = crop(train.volumes, train.rows, Patch(corner=(0, 0, 0), size=box.shape))
            training_set = TrainingSet(box.shape, box.affine, np.array(train.labels), volumes, repeat, tested_on)
            patches = self._sample(name, training_set, seeded_for_plugin(*seed))
            store.save("patches", key, [patch.model_dump() for patch in patches])
        return patches

    def _sample(self, name: str, train: TrainingSet, rng: np.random.Generator) -> list[Patch]:
        choice, where = self.suite.arms[name].sampler, ("arms", name, "sampler")
        try:
            with redirect_stdout(sys.stderr):
                return sample(self.study.registry.create("sampler", choice.name, choice.options), train, rng)
        except OptionError as error:
            raise InputError(f"{self.suite.where(*where, error.option)}: {error.message}") from error
        except InputError as error:
            raise InputError(*(f"{self.suite.where(*where)}: {problem}" for problem in error.problems)) from error
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.suite.where(*where)}: {explain(error, choice.name)}") from error

    def _source(self, kind: str, choice: MethodChoice) -> str:
        key = digest(kind, choice.model_dump())
        if key not in self._sources:
            self._sources[key] = method_source(self.study.registry, kind, choice.name, choice.options)
        return self._sources[key]

    def _lacking_covariates(self, name: str) -> list[str]:
        problems = []
        for kind in ("network", "fusion"):
            choice = getattr(self.suite.arms[name], kind)
            needed = self.study.registry.create(kind, choice.name, choice.options).covariates
            for dataset in filter(None, (self.study.dataset, self.study.test_dataset)):
                lacking = dataset.cohort.covariates.reindex(columns=list(needed)).isna().sum()
                problems += [
                    f"{self.suite.where('arms', name, kind)}: '{choice.name}' needs everyone's {covariate}, and "
                    f"{count} subjects have none; add it to the cohort's table, or drop this arm"
                    for covariate, count in lacking[lacking > 0].items()
                ]
        return problems


def merged_jobs(planned: Iterable[ArmRepeat]) -> list[Job]:
    """One job for arms that differ only in their fusions."""
    jobs: dict[tuple[str, ...], Job] = {}
    for each in planned:
        key = tuple(fit.key for fit in each.job.networks)
        job = jobs.setdefault(key, each.job)
        if each.job.fusions[0].key not in [fit.key for fit in job.fusions]:
            jobs[key] = replace(job, fusions=job.fusions + each.job.fusions)
    return list(jobs.values())


def _ingredients(recipe: Recipe) -> dict[str, Any]:
    return {
        f"the {recipe.kind}'s options": digest(recipe.options),
        f"the {recipe.kind}'s source": recipe.source,
        f"the {recipe.kind}'s training settings": digest(recipe.training.model_dump()),
    }
