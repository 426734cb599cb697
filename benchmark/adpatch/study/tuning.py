"""Chooses settings by cross-validation on each repeat's own training subjects.

The paper's search varies four settings of one arm's networks, one at a time, and reads accuracy off their learning
curves. `tune.search` tries combinations of any options, and scores the whole arm on each fold.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import yaml
from pydantic import ValidationError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from adpatch._util.console import say
from adpatch._util.hashing import seeded
from adpatch._util.store import Store, replacing
from adpatch.contracts import Epoch
from adpatch.errors import IncompleteError, InputError, did_you_mean
from adpatch.fitting.job import Job, Part
from adpatch.sampling.splits import split_without_test
from adpatch.study.estimates import rough_seconds
from adpatch.study.planning import ArmRepeat, merged_jobs
from adpatch.study.recording import new_record
from adpatch.study.schedule import Schedule, schedule
from adpatch.study.study import Study
from adpatch.suite.messages import explain
from adpatch.suite.method_options import resolve_tuned
from adpatch.suite.settings import Arm, Suite, Tuned

Values = dict[tuple[str, str], Any]  # by the part of an arm, and the option
Winners = dict[str, dict[int, Values]]  # by arm and repeat

EPOCHS = "training", "epochs"


@dataclass(frozen=True)
class Fold:
    job: Job
    labels: list[int]  # of those who are held out. A job that scores them as its test set does not know these


@dataclass(frozen=True)
class Candidate:
    """Some values for one repeat of one arm. It competes with those that set the same options; the first wins a tie."""

    arm: str
    repeat: int
    values: Values
    folds: list[Fold]
    epoch: int = 0  # in the paper's search: after which its networks' accuracy is read

    def score(self, store: Store, by: str) -> float:
        """The mean over the folds, or NaN if a fit diverged."""
        scores = []
        for fold in self.folds:
            for fit in fold.job.networks if self.epoch else fold.job.fusions:
                if not (entry := store.load("fits", fit.key)):
                    return np.nan
                if self.epoch:
                    scores.append(Epoch(*entry.meta["history"][self.epoch - 1]).validation_accuracy)
                elif by == "auc":
                    scores.append(roc_auc_score(fold.labels, entry.arrays["test"]))
                else:
                    scores.append(np.mean((entry.arrays["test"] >= 0.5) == fold.labels))
        return float(np.mean(scores))


def tune_study(study: Study, dry_run: bool = False) -> pd.DataFrame | None:
    """Each repeat's winners, or None if this is a dry run or a shard."""
    suite = study.suite
    keys = {name: ["search", name] for name in suite.tune.search} or {suite.tune.arm: ["arm"]}
    if problems := [
        f"{suite.where('tune', *key)}: no arm '{name}' runs; {did_you_mean(name, suite.arms)}"
        for name, key in keys.items()
        if name not in suite.arms
    ]:
        raise InputError(*problems)
    combinations = {name: _combinations(study, name) for name in suite.tune.search}
    with schedule(study, list(keys)) as work:
        searches = (
            _whole_arms(work, each, combinations[each.arm]) if combinations else _papers_search(work, each)
            for each in work.repeats
        )
        return _tune(work, list(chain(*searches)), dry_run)


def _tune(work: Schedule, candidates: Sequence[Candidate], dry_run: bool) -> pd.DataFrame | None:
    study, suite = work.study, work.study.suite
    jobs = merged_jobs(fold.job for candidate in candidates for fold in candidate.folds)
    times = _seconds(work, jobs) / _seconds(work, work.jobs())
    say(f"Cost: {len(work.networks_among(jobs)):,} fits, {times:.0f} times the most that a run of these arms takes.")
    if dry_run:
        return None
    pending = work.pending(jobs)
    work.choose_workers(jobs, pending)
    record = new_record(work, "tune", jobs)
    record.save()
    failures = work.train(jobs, pending)
    # A value that diverges has merely lost.
    diverged = {key for failure in failures if failure.diverged for key in failure.keys}
    if left := work.pending(work.share(jobs)) - diverged:
        raise IncompleteError(f"{len(left)} fits are not done; mend the cause and run the same command again.")
    if study.placement.shard:
        say("This shard is done. When all are, `tune` without --shard writes the suite.")
        return None
    scores = [each.score(study.store, suite.tune.score) for each in candidates]
    winners = _winners(candidates, scores)
    with replacing(record.folder / "tuned.yaml") as temporary:
        tuned = _tuned_suite(suite, winners, {each.repeat: each.tested_on for each in work.repeats})
        temporary.write_text(yaml.safe_dump(tuned, sort_keys=False))
    table = pd.DataFrame([_row(each.arm, each.repeat, each.values) for each in candidates])
    table[suite.tune.score] = scores
    record.keep_tables({"tuning": table.assign(data="SYNTHETIC") if suite.data == "synthetic" else table})
    record.finish()
    record.show_as_latest()
    say(f"Scores: {study.folder / 'tuning.csv'}\nThe tuned suite: adpatch-bench {study.folder / 'tuned.yaml'}")
    return pd.DataFrame([_row(arm, *each) for arm, repeats in winners.items() for each in repeats.items()])


def _combinations(study: Study, name: str) -> list[Values]:
    """The checked values that an arm of `tune.search` tries, in every repeat alike."""
    suite, key = study.written, ("tune", "search", name)
    lists = {(part, option): own[option] for part, own in suite.tune.search[name].items() for option in own}
    if not lists:
        raise InputError(f"{suite.where(*key)}: is empty; list some values, as in `training: {{epochs: [20, 50]}}`")
    lengths = [len(values) for values in lists.values()]
    count = min(prod(lengths), suite.tune.budget)
    say(f"{name}: trying {count} of {prod(lengths):,} combinations, and the arm as it is.")
    combinations: list[Values] = []
    for number in sorted(seeded(suite.seed, "combinations").choice(prod(lengths), count, replace=False)):
        places = zip(lists.items(), np.unravel_index(number, lengths), strict=True)
        given = _nested({option: values[place] for (option, values), place in places})
        try:
            tuned = resolve_tuned(suite, study.registry, name, Tuned(**given), key)
        except ValidationError as error:
            raise InputError(*explain(error, Tuned, given, partial(suite.where, *key))) from error
        combinations.append({(part, option): tuned.changes[part][option] for part, option in lists})
    return combinations


def _whole_arms(work: Schedule, each: ArmRepeat, combinations: list[Values]) -> Iterator[Candidate]:
    """Each fold is a small study: its held-out people are the test set, and a part of the others stops the training."""
    suite, arm, folds = work.study.suite, _arm(work, each), []
    for number, (rest, held_out) in enumerate(_folds(work, each)):
        inner = split_without_test(np.array(rest.labels), suite.split, suite.seed, each.repeat, number)
        parts = {name: rest.subset(getattr(inner, name)) for name in ("train", "validation")}
        folds.append((parts | {"test": replace(held_out, labels=[])}, held_out.labels))
    present = {(part, option): getattr(arm, part).model_dump()[option] for part, option in combinations[0]}
    for values in [present, *(values for values in combinations if values != present)]:
        jobs = _jobs(work, each, values, [parts for parts, _ in folds])
        yield Candidate(each.arm, each.repeat, values, list(map(Fold, jobs, (labels for _, labels in folds))))


def _papers_search(work: Schedule, each: ArmRepeat) -> Iterator[Candidate]:
    suite, arm = work.study.suite, _arm(work, each)
    if not work.sizes.parameters[each.job.networks[0].key]:
        raise InputError(
            f"{suite.where('arms', each.arm, 'network')}: only a neural network has the paper's settings; "
            "list its own options in `tune.search`"
        )
    parts = [{"train": rest, "validation": held_out} for rest, held_out in _folds(work, each)]

    def folds(values: Values) -> list[Fold]:
        jobs = _jobs(work, each, values | {("training", "patience"): None}, parts)
        return [Fold(replace(job, fusions=[]), job.parts["validation"].labels) for job in jobs]

    # One curve of the arm as it is serves for every count of epochs, and for each setting's present value.
    epochs = list(dict.fromkeys(map(suite.epoch_cap, (arm.training.epochs, *sorted(suite.tune.epochs)))))
    curve = folds({EPOCHS: max(epochs)})
    yield from (Candidate(each.arm, each.repeat, {EPOCHS: count}, curve, count) for count in epochs)
    for option, present in _papers_settings(arm).items():
        for value in dict.fromkeys([present, *getattr(suite.tune, option[1])]) if option != EPOCHS else ():
            tried = curve if value == present else folds({option: value})
            yield Candidate(each.arm, each.repeat, {option: value}, tried, arm.training.epochs)


def _papers_settings(arm: Arm) -> Values:
    values = {("training", key): getattr(arm.training, key) for key in ("learning_rate", "batch_size", "epochs")}
    return values | {("network", key): value for key, value in arm.network.options.items() if key == "dropout"}


def _arm(work: Schedule, each: ArmRepeat) -> Arm:
    """An arm that was tuned, or took over another's values, starts from those."""
    arm = work.study.suite.arms[each.arm]
    return work.study.suite.varied(arm, arm.per_repeat.get(each.repeat))


def _folds(work: Schedule, each: ArmRepeat) -> list[tuple[Part, Part]]:
    """Those who are trained on and those who are held out, in each fold of the repeat's training set."""
    suite, train = work.study.suite, each.job.parts["train"]
    if (fewest := np.bincount(train.labels).min()) < max(suite.tune.folds, 4):  # each fold must leave two
        raise InputError(
            f"{suite.where('tune', 'folds')}: a class has only {fewest} training subjects; use fewer folds or add some"
        )
    state = int(seeded(suite.seed, each.repeat, "folds").integers(2**31))
    folds = StratifiedKFold(suite.tune.folds, shuffle=True, random_state=state).split(train.labels, train.labels)
    return [(train.subset(rest), train.subset(held_out)) for rest, held_out in folds]


def _jobs(work: Schedule, each: ArmRepeat, values: Values, folds: Sequence[dict[str, Part]]) -> list[Job]:
    """The sampler runs again in each fold, so that those who are held out have not chosen the patches."""
    arm, jobs = work.study.suite.varied(_arm(work, each), Tuned(**_nested(values))), []
    label = ", ".join(f"{option} {value}" for (_, option), value in values.items())
    try:
        for number, parts in enumerate(folds):
            job = work.planner.arm_repeat(each.arm, arm, each.repeat, parts, "fold", number).job
            work.sizes.count_job(job, each.arm)
            jobs.append(replace(job, label=f"{job.label}, {label}, fold {number}"))
    except InputError as error:
        raise InputError(*(f"{problem} (`tune` tried {label})" for problem in error.problems)) from error
    return jobs


def _seconds(work: Schedule, jobs: Sequence[Job]) -> float:
    return sum(rough_seconds(fit, job, work.sizes) for job in jobs for fit in job.fits)


def _winners(candidates: Sequence[Candidate], scores: Sequence[float]) -> Winners:
    rivals: dict[tuple[Any, ...], list[tuple[float, Values]]] = defaultdict(list)
    for each, score in zip(candidates, np.nan_to_num(scores, nan=-1).round(9), strict=True):
        rivals[each.arm, each.repeat, *each.values].append((score, each.values))
    winners: Winners = defaultdict(lambda: defaultdict(dict))
    for (arm, repeat, *_), scored in rivals.items():
        winners[arm][repeat] |= max(scored, key=lambda pair: pair[0])[1]
    return winners


def _tuned_suite(suite: Suite, winners: Winners, tested_on: dict[int, str]) -> dict[str, Any]:
    values = suite.as_plain_values()
    del values["extends"], values["rehearsal"]
    if suite.split.file:
        values["split"]["file"] = str(suite.path(suite.split.file, "split", "file"))
    if not suite.tune.search:
        winners = _taken_over(suite, winners) | winners
    for name, repeats in winners.items():
        for repeat, best in repeats.items():
            own = values["arms"][name]["per_repeat"].setdefault(str(repeat), {})
            own |= {part: own.get(part, {}) | options for part, options in _nested(best).items()}
            own["tested_on"] = tested_on[repeat]
    for arm in values["arms"].values():
        arm["per_repeat"] = {int(repeat): own for repeat, own in arm["per_repeat"].items()}
    return values | {"name": f"{suite.name.removesuffix('-synthetic')}-tuned"}


def _taken_over(suite: Suite, winners: Winners) -> Winners:
    """As in the paper, arms with the same network take over the winners. The epochs need the same sampler too."""
    tuned, taken = suite.arms[suite.tune.arm], {}
    for name, arm in suite.arms.items():
        shared = {
            option for option, value in _papers_settings(arm).items() if _papers_settings(tuned).get(option) == value
        }
        shared -= set() if arm.sampler == tuned.sampler else {EPOCHS}
        if shared and arm.network.name == tuned.network.name and not arm.per_repeat:
            taken[name] = {
                repeat: {option: value for option, value in best.items() if option in shared}
                for repeat, best in winners[suite.tune.arm].items()
            }
    return taken


def _nested(values: Values) -> dict[str, Any]:
    return {part: {option: value for (own, option), value in values.items() if own == part} for part, _ in values}


def _row(arm: str, repeat: int, values: Values) -> dict[str, Any]:
    names = (option if part in ("training", "network") else f"{part}.{option}" for part, option in values)
    return {"arm": arm, "repeat": repeat, "setting": ", ".join(names), "value": ", ".join(map(str, values.values()))}
