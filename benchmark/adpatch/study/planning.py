"""Turns a study into jobs: splits, patches, seeds and the store's keys."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from adpatch._util.hashing import code_digest, digest, seeded
from adpatch.contracts import Network, Patch, Sampler, Training, TrainingSet
from adpatch.errors import InputError, LeakError, OptionError
from adpatch.fitting.cutting import Cutting
from adpatch.fitting.fit import Methods, training_set
from adpatch.fitting.job import Fit, Job, Part, Pretraining, Recipe
from adpatch.fitting.keys import SAMPLING_CODE, software
from adpatch.records.record import Record
from adpatch.records.shelf import studies_in
from adpatch.registry import KINDS
from adpatch.registry.plugin import explain
from adpatch.sampling.splits import Split
from adpatch.study.foreknowledge import named_models, refuse_picked
from adpatch.study.study import Study
from adpatch.suite.method_options import options_of
from adpatch.suite.settings import Arm, MethodChoice, Tuned
from adpatch.volumes.dataset import Dataset


@dataclass(frozen=True)
class ArmRepeat:
    """One repeat of one arm. Its job has that arm's fusion alone."""

    arm: str
    repeat: int
    tested_on: str  # a fingerprint of its test set
    job: Job
    ingredients: dict[str, str]  # hashes of what its keys are made of, named for users
    learned: bool  # whether its sampler read the training set

    @property
    def patches(self) -> list[Patch]:
        return self.job.patches


class Planner:
    def __init__(self, study: Study, device: str, backend: str) -> None:
        self.study, self.suite, self.device = study, study.suite, device
        self.software = software(backend)
        self._sources: dict[str, str] = {}
        self._replayed_on: dict[int, str] = {}

    def plan(self, arms: Iterable[str]) -> list[ArmRepeat]:
        """Every repeat of the arms. Whatever cannot work is reported in one pass."""
        planned, problems = [], []
        for arm in arms:
            try:
                planned += [self.plan_repeat(arm, repeat) for repeat in range(self.suite.repeats)]
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(*problems)
        return planned

    def recipe(self, kind: str, choice: MethodChoice, training: Training) -> Recipe:
        options = options_of(self._method(kind, choice))
        return Recipe(kind, choice.name, options, self._source(kind, choice), training)

    def _networks(
        self,
        recipe: Recipe,
        cutting: Cutting,
        patches: list[Patch],
        parts: dict[str, Part],
        pretraining: Pretraining | None,
        *seed: object,
    ) -> tuple[list[Fit], dict[str, str]]:
        """A fit for each patch, or one for all, and the ingredients that their keys share."""
        ingredients = {
            "the images": self._voxels,
            "the split, labels or covariates": _people(parts),
            "downsample": digest(self.suite.downsample),
            "normalise, share or augment": digest(cutting.model_dump(exclude={"box", "downsample"})),
            "the seed": digest(self.suite.seed, *seed),
            "the device or its precision": digest(self.device, self.suite.precision, self.suite.deterministic),
            **{f"the {name}": digest(value) for name, value in self.software.items()},
            **_ingredients(recipe),
        }
        if pretraining:
            images = self.study.datasets["pretrain_cohort"].digests
            ingredients["the pre-training"] = digest(
                images, _people(pretraining.parts), pretraining.training.model_dump()
            )
        shared, fits = digest(ingredients), []
        for group in cutting.groups(patches):
            places = [(patch.corner, patch.size) for patch in group]
            own_seed = digest(self.suite.seed, *seed, "network", *places)
            # The key holds the seed itself, so it follows whatever code makes seeds.
            fits.append(Fit(digest(shared, places, own_seed), own_seed, recipe, group))
        return fits, ingredients

    def part(self, dataset: Dataset, rows: np.ndarray, labels: Iterable[int] = ()) -> Part:
        covariates = dataset.cohort.covariates.iloc[rows].astype(object)
        values = {str(name): column.where(column.notna(), np.nan).tolist() for name, column in covariates.items()}
        return Part(dataset.path, rows.tolist(), values, [int(label) for label in labels])

    @cached_property
    def _voxels(self) -> str:
        """Of the cohorts that every arm uses."""
        return digest([dataset.digests for dataset in filter(None, (self.study.dataset, self.study.test_dataset))])

    def plan_repeat(self, name: str, repeat: int) -> ArmRepeat:
        arm = self.suite.varied(self.suite.arms[name], self._tuned(name, repeat))
        parts = self._parts(self.study.split(name, repeat), repeat, arm.shuffle_labels)
        return self.arm_repeat(name, arm, repeat, parts)

    def arm_repeat(self, name: str, arm: Arm, repeat: int, parts: dict[str, Part], *seed: object) -> ArmRepeat:
        """`tune` gives a variant of the arm, a fold's parts, and more for the seeds."""
        suite, tested_on = self.suite, self.tested_on(repeat)
        if problems := self._lacking_covariates(name, arm) + self._own_models(name, arm):
            raise InputError(*problems)
        patches, learned = self._patches(name, arm, repeat, parts["train"], tested_on)
        network = self.recipe("network", arm.network, arm.training)
        cutting, pretraining = self._cutting(name, arm, patches), self._pretraining(name, arm, repeat)
        networks, ingredients = self._networks(network, cutting, patches, parts, pretraining, repeat, *seed)

        recipe = self.recipe("fusion", arm.fusion, arm.fusion_training)
        own_seed = digest(suite.seed, repeat, *seed, "fusion")
        fusion = Fit(digest([fit.key for fit in networks], _ingredients(recipe), own_seed), own_seed, recipe)
        ingredients |= _ingredients(recipe) | {"the patches": digest([patch.model_dump() for patch in patches])}
        label, work = f"{name}, repeat {repeat}", self.study.store.work
        job = Job(label, work, suite.plugins, self.software, parts, cutting, networks, [fusion], pretraining)
        return ArmRepeat(name, repeat, tested_on, job, ingredients, learned)

    def _cutting(self, name: str, arm: Arm, patches: list[Patch]) -> Cutting:
        suite, network, where = self.suite, arm.network, partial(self.suite.where, "arms", name)
        is_bag = self._method("network", network).bag
        if is_bag and arm.share:
            raise InputError(f"{where('share')}: '{network.name}' takes all patches at once already; remove `share`")
        cutting = Cutting(
            box=suite.box,
            downsample=suite.downsample,
            layout="bag" if is_bag else "shared" if arm.share else "separate",
            normalise=arm.normalise,
            augment=arm.augment,
        )
        if cutting.layout != "separate" and len({patch.size for patch in patches}) > 1:
            raise InputError(
                f"{where('share' if arm.share else 'network')}: one network cannot take patches of several sizes; "
                "let the sampler give one size"
            )
        try:
            sources = [cutting.source(patch, arm.augment.mirror) for patch in patches]
        except ValueError as error:
            raise InputError(f"{where('augment', 'mirror')}: {error}; centre the box on x = 0, or remove it") from error
        if arm.augment.shift and list(map(cutting.size, sources)) == list(map(cutting.size, patches)):
            raise InputError(
                f"{where('augment', 'shift')}: the patches fill the box, so they cannot move; "
                "use smaller ones, or remove it"
            )
        return cutting

    def _tuned(self, name: str, repeat: int) -> Tuned:
        per_repeat = self.suite.arms[name].per_repeat
        where = self.suite.where("arms", name, "per_repeat")
        if per_repeat and repeat not in per_repeat:
            raise InputError(f"{where}: has nothing for repeat {repeat}; tune it too, or set `repeats: {repeat}`")
        tuned = per_repeat.get(repeat, Tuned())
        if tuned.tested_on not in (None, self.tested_on(repeat)):
            raise InputError(f"{where}: was tuned on another cohort or split, perhaps on our test subjects; tune again")
        return tuned

    def _parts(self, rows: Split, repeat: int, shuffle: bool) -> dict[str, Part]:
        dataset, second = self.study.dataset, self.study.test_dataset
        parts = self._labelled(dataset, rows, seeded(self.suite.seed, repeat, "shuffle") if shuffle else None)
        parts["test"] = self.part(dataset, rows.test)
        if second:
            parts["second"] = self.part(second, np.arange(len(second.digests)))
        return parts

    def _labelled(self, dataset: Dataset, rows: Split, shuffle: np.random.Generator | None) -> dict[str, Part]:
        parts, everyones = {}, dataset.cohort.subjects["label"].to_numpy()
        for name, members in (("train", rows.train), ("validation", rows.validation)):
            labels = everyones[members]
            parts[name] = self.part(dataset, members, shuffle.permutation(labels) if shuffle else labels)
        return parts

    def _pretraining(self, name: str, arm: Arm, repeat: int) -> Pretraining | None:
        suite, network = self.suite, arm.network
        if arm.pretraining is None:
            return None
        # An inherited `fine_tune` knows nothing of what a subclass's own `fit` does.
        classes = type(self._method("network", network)).__mro__
        trains = next(each for each in classes if vars(each).keys() & {"fit", "fine_tune"})
        if trains is Network or "fine_tune" not in vars(trains):
            raise InputError(
                f"{suite.where('arms', name, 'pretraining')}: the network '{network.name}' has no fine_tune() to go "
                "with its fit(); choose another network, or remove `pretraining`"
            )
        dataset = self.study.datasets["pretrain_cohort"]
        shuffle = seeded(suite.seed, repeat, "pretraining shuffle") if arm.shuffle_labels else None
        return Pretraining(self._labelled(dataset, self.study.pretraining_split(repeat), shuffle), arm.pretraining)

    def tested_on(self, repeat: int) -> str:
        """A fingerprint of a repeat's test set, which names nobody."""
        return digest(self.study.dataset.fingerprint, self.study.splits[repeat].test.tolist())

    def training_set(self, train: Part, repeat: int) -> TrainingSet:
        """What a sampler is given."""
        return training_set(train, self.suite.box, repeat, self.tested_on(repeat))

    def sample(self, recipe: Recipe, train: Part, repeat: int, own: Sampler | None = None) -> tuple[list[Patch], bool]:
        """A sampler's patches in one repeat, and whether it read the training set."""
        methods, seed = Methods(self.study.store, self.study.registry), (self.suite.seed, repeat, "sampler")
        return methods.sample(recipe, train, self.training_set(train, repeat), seed, own)

    def _patches(self, name: str, arm: Arm, repeat: int, train: Part, tested_on: str) -> tuple[list[Patch], bool]:
        box, store = self.suite.box, self.study.store
        recipe = self.recipe("sampler", arm.sampler, Training())
        people = tested_on, train.rows, train.labels, train.covariates, self._voxels
        key = digest(
            recipe.options, recipe.source, box.model_dump(), people, self.suite.seed, repeat, self._sampling_code
        )
        with store.claim(key):  # so that shards agree, even on a sampler that ignores its seed
            if entry := store.load("patches", key):
                patches, learned = [Patch(**patch) for patch in entry.meta], bool(entry.arrays["learned"])
            else:
                with self._explained(name):
                    patches, learned = self.sample(recipe, train, repeat)
                store.save("patches", key, [patch.model_dump() for patch in patches], learned=learned)
        by_rule = vars(type(self._method("sampler", arm.sampler))).get("by_rule")
        if not (learned or by_rule or arm.chosen_beforehand):
            with self._explained(name):
                refuse_picked(patches, box.affine, tested_on, self._studies_of_these_people, self._replayed_on)
        return patches, learned

    @cached_property
    def _sampling_code(self) -> tuple[str, str]:
        return code_digest(*SAMPLING_CODE), self.software["library versions"]["numpy"]

    @cached_property
    def _studies_of_these_people(self) -> list[Record]:
        people = set(self.study.people)
        return [each for each in studies_in(self.study.store.work) if not people.isdisjoint(each.people)]

    @contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        """Turns what an arm's sampler raises into a message about its place in the suite."""
        choice, where = self.suite.arms[name].sampler, ("arms", name, "sampler")
        try:
            yield
        except LeakError as error:
            raise InputError(
                f"{self.suite.where(*where)}: '{choice.name}' is refused: {error}. {error.advice}"
            ) from error
        except OptionError as error:
            raise InputError(f"{self.suite.where(*where, error.option)}: {error.message}") from error
        except InputError as error:
            raise InputError(*(f"{self.suite.where(*where)}: {problem}" for problem in error.problems)) from error
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.suite.where(*where)}: {explain(error, choice.name)}") from error

    def _method(self, kind: str, choice: MethodChoice) -> Any:
        return self.study.registry.create(kind, choice.name, choice.options)

    def _own_models(self, name: str, arm: Arm) -> list[str]:
        if arm.models_from_other_people:
            return []
        problems = []
        for kind in KINDS:
            choice = getattr(arm, kind)
            paths = self.study.registry.named_paths(kind, choice.name, choice.options)
            problems += [f"{self.suite.where('arms', name, kind)}: {problem}" for problem in named_models(paths)]
        return problems

    def _source(self, kind: str, choice: MethodChoice) -> str:
        key = digest(kind, choice.model_dump())
        if key not in self._sources:
            self._sources[key] = self.study.registry.source(kind, choice.name, choice.options)
        return self._sources[key]

    def _lacking_covariates(self, name: str, arm: Arm) -> list[str]:
        problems = []
        needs = {
            ("network", arm.network.name): self._method("network", arm.network).covariates,
            ("fusion", arm.fusion.name): self._method("fusion", arm.fusion).covariates,
            ("normalise", "adjust_for"): arm.normalise.adjust_for,
        }
        for (key, user), needed in ((use, needed) for use, needed in needs.items() if needed):
            for role, dataset in self.study.datasets.items():
                if role == "pretrain_cohort" and (key == "fusion" or not arm.pretraining):
                    continue
                covariates, whose = dataset.cohort.covariates, "" if role == "cohort" else f" of `{role}`"
                lacking = covariates.reindex(columns=list(dict.fromkeys(needed))).isna().sum()
                problems += [
                    f"{self.suite.where('arms', name, key)}: '{user}' needs everyone's {covariate}, and "
                    f"{count} subjects{whose} have none; add it to the cohort's table, or drop this arm"
                    + ("" if covariate in covariates else f". The cohort has {', '.join(covariates) or 'no covariate'}")
                    for covariate, count in lacking[lacking > 0].items()
                ]
        return problems


def merged_jobs(jobs: Iterable[Job]) -> list[Job]:
    """One job for those that differ only in their fusions."""
    merged: dict[tuple[str, ...], Job] = {}
    for job in jobs:
        key = tuple(fit.key for fit in job.networks)
        first = merged.setdefault(key, job)
        fusions = {fit.key: fit for fit in (*first.fusions, *job.fusions)}
        merged[key] = replace(first, fusions=list(fusions.values()))
    return list(merged.values())


def _people(parts: dict[str, Part]) -> str:
    return digest({name: (part.rows, part.labels, part.covariates) for name, part in parts.items()})


def _ingredients(recipe: Recipe) -> dict[str, Any]:
    return {
        f"the {recipe.kind}'s options": digest(recipe.options),
        f"the {recipe.kind}'s source": recipe.source,
        f"the {recipe.kind}'s training settings": digest(recipe.training.model_dump()),
    }
