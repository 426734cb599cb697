"""Reads and checks what a study is made from: its cohorts, and any splits that the user gives."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd

from adpatch._util.console import say
from adpatch._util.store import Store
from adpatch.cohort.assemble import load_cohort
from adpatch.cohort.head_size import tiv_unit, with_tiv_in
from adpatch.cohort.people import Cohort, fixed_modality
from adpatch.errors import InputError
from adpatch.sampling import given_splits
from adpatch.suite.settings import Suite
from adpatch.volumes.build import load_dataset
from adpatch.volumes.dataset import Dataset, Role

HEADINGS = {"cohort": "Data", "test_cohort": "Data", "pretrain_cohort": "Pre-training data"}
ONE_KIND = "All cohorts of a study must have the same kind of image; give other data for this one"
REHEARSAL_NOTICE = (
    "REHEARSAL: no data was named, so this is a small run on a SYNTHETIC cohort. It shows that the suite works, and "
    "nothing about Alzheimer's disease.\nFor a real run, add --data with a cohort table or a folder of maps."
)


def read_cohorts(suite: Suite, store: Store) -> dict[Role, Dataset]:
    """The cohort to split, and the other two where the suite needs them. Nobody is in two of them."""
    assert suite.data is not None
    if suite.is_rehearsal:
        say(REHEARSAL_NOTICE)
    datasets: dict[Role, Dataset] = {"cohort": _dataset(suite, "cohort", suite.data, store)}
    if suite.test_data:
        datasets["test_cohort"] = _second_dataset(suite, datasets["cohort"], store)
    if suite.pretrains:
        datasets["pretrain_cohort"] = _pretraining_dataset(suite, list(datasets.values()), store)
    return datasets


def read_given_splits(suite: Suite, cohort: Cohort) -> dict[str, np.ndarray]:
    """The repeats of `split.file` or `split.by`, or none. A cohort that has splits of its own must follow them."""
    with _about(suite.where("split", *(key for key in ("file", "by") if getattr(suite.split, key)))):
        given = given_splits.read(suite, cohort)
    if given:
        unused = int(np.all([parts == "" for parts in given.values()], axis=0).sum())
        say(f"Repeats: {len(given)}, as `split` gives them" + (f"; {unused} people are in none" if unused else ""))
    return given


def cohort_tables(datasets: Mapping[Role, Dataset]) -> dict[str, pd.DataFrame]:
    tables: dict[str, pd.DataFrame] = {}
    for role, dataset in datasets.items():
        tables |= {role: dataset.cohort.subjects, role.replace("cohort", "exclusions"): dataset.cohort.exclusions}
    return tables


def _dataset(suite: Suite, role: Role, data: str, store: Store, earlier: Sequence[Dataset] = ()) -> Dataset:
    settings = getattr(suite, role)
    if is_synthetic := data == "synthetic" or suite.is_rehearsal:  # a rehearsal reads no real data at all
        from adpatch.volumes.synthetic import synthetic_dataset  # SciPy loads slower than a cached cohort does

        dataset = synthetic_dataset(suite.synthetic, suite.box, store, role)
    else:
        try:
            as_text = list(earlier[0].cohort.covariates.select_dtypes(exclude="number")) if earlier else []
            with fixed_modality(settings.modality, ONE_KIND) if earlier else nullcontext():
                cohort = load_cohort(data, settings, store.root / "downloads", as_text)
                _require_numbers(cohort, earlier[0].cohort if earlier else cohort, data)
                cohort = _leave_out(suite, cohort, earlier) if role == "pretrain_cohort" else cohort
                cohort = with_tiv_in(cohort, tiv_unit(earlier[0].cohort if earlier else cohort))
                dataset = load_dataset(cohort, suite.box, settings, store)
        except InputError as error:  # the readers' advice names the settings of `cohort`
            raise InputError(*(problem.replace("`cohort.", f"`{role}.") for problem in error.problems)) from error
    labels = dataset.cohort.subjects["label"]
    say(
        f"{HEADINGS[role]}: {'the SYNTHETIC cohort' if is_synthetic else data}, "
        f"{labels.sum()} {'/'.join(settings.positive)} and {(labels == 0).sum()} {'/'.join(settings.negative)}; "
        f"{dataset.cohort.people_left_out} people left out"
    )
    for warning in dataset.warnings:
        say(f"Warning: {warning}")
    return dataset


def _require_numbers(cohort: Cohort, first: Cohort, data: str) -> None:
    numbers = first.covariates.dropna(axis=1, how="all").select_dtypes("number")
    texts = cohort.covariates.dropna(axis=1, how="all").select_dtypes(exclude="number")
    if names := [name for name in texts if name in numbers]:
        advice = "is text here, but a number in the main cohort; correct or empty that column"
        raise InputError(*(f"{data}: {name} {advice}" for name in names))


def _second_dataset(suite: Suite, first: Dataset, store: Store) -> Dataset:
    second = _dataset(suite, "test_cohort", str(suite.test_data), store, [first])
    with _about(suite.where("test_data")):
        return _apart(suite, second, [first], "second cohort")


def _pretraining_dataset(suite: Suite, others: Sequence[Dataset], store: Store) -> Dataset:
    with _about(suite.where("pretrain_cohort")):
        dataset = _dataset(suite, "pretrain_cohort", str(suite.pretrain_data or suite.data), store, others)
        _require_both_classes(dataset.cohort)
        return _apart(suite, dataset, others, "pre-training cohort")


def _leave_out(suite: Suite, cohort: Cohort, others: Sequence[Dataset]) -> Cohort:
    """Whoever is in another cohort is validated or tested in some repeat, so no scan of theirs may pre-train.

    Nor may those whom the user holds out, although their diagnosis keeps them out of this study.
    """
    subjects = cohort.subjects
    shared = np.array([any(each.cohort.find(name) is not None for each in others) for name in subjects["subject"]])
    shared[list(given_splits.held_out(suite.model_copy(update={"cohort": suite.pretrain_cohort}), cohort))] = True
    if not shared.any():
        return cohort
    why = f"{shared.sum()} {'person' if shared.sum() == 1 else 'people'} of the study's other cohorts or of a test set"
    reasons = pd.DataFrame({"item": subjects["subject"][shared], "reason": "is in a cohort that is tested on"})
    left = replace(
        cohort,
        subjects=subjects[~shared].reset_index(drop=True),
        exclusions=pd.concat([cohort.exclusions, reasons], ignore_index=True),
        notes=(*cohort.notes, f"Left out of pre-training: {why}."),
    )
    _require_both_classes(left, f" without the {why}")
    return left


def _require_both_classes(cohort: Cohort, cause: str = "") -> None:
    negative, positive = np.bincount(cohort.subjects["label"], minlength=2)
    if min(negative, positive) < 2:
        raise InputError(
            f"has {positive} positive and {negative} negative people{cause}, and needs 2 of each; "
            "name other groups in `pretrain_cohort`, or other people in `pretrain_data`"
        )


def _apart(suite: Suite, dataset: Dataset, others: Sequence[Dataset], name: str) -> Dataset:
    """Refuses a dataset that shares a brain with the others. It gets a warning where it differs from the first."""
    from adpatch.volumes.checks import check_second_cohort

    twins = [*suite.cohort.twins, *suite.test_cohort.twins, *suite.pretrain_cohort.twins]
    warnings, *_ = [
        check_second_cohort(other, dataset, twins, (other_name, name))
        for other, other_name in zip(others, ("training cohort", "second cohort"), strict=False)
    ]
    for warning in warnings:
        say(f"Warning: {warning}")
    return replace(dataset, warnings=(*dataset.warnings, *warnings))


@contextmanager
def _about(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(*(f"{where}: {problem}" for problem in error.problems)) from error
