"""The methods, written from what really ran."""

from collections.abc import Mapping, Sequence
from math import ceil

from adpatch.analysis.metrics import THRESHOLD
from adpatch.cohort import conversion
from adpatch.contracts import Training
from adpatch.registry.sources import OUR_DISTRIBUTION
from adpatch.report.content import phrases
from adpatch.report.content.comparison import Comparison
from adpatch.report.content.demographics import class_names, head_count, is_synthetic
from adpatch.report.content.findings import STAGES, Findings
from adpatch.report.content.overview import Overview
from adpatch.report.content.privacy import Censor
from adpatch.report.manifest import ArmSoftware
from adpatch.suite.settings import Arm, Augment, MethodChoice, Normalise

SOURCES = {"adni": "ADNI", "oasis1": "OASIS-1", "oasis2": "OASIS-2", "oasis3": "OASIS-3", "bids": "a BIDS data set"}
PIPELINES = {
    "cat12": "CAT12",
    "spm": "SPM",
    "clinica": "Clinica",
    "fsl-vbm": "FSL-VBM",
    "fmriprep": "fMRIPrep",
    "t1prep": "T1Prep",
    "ants": "ANTs",
}
T1_SCALING = (
    "Each scan was divided by its median intensity in the white matter of the ICBM152 template, and clipped to "
    "the range from 0 to 2."
)
LONGEST_OPTION = 80


def methods_paragraphs(overview: Overview) -> list[str]:
    findings = overview.findings
    return [
        " ".join([_data(findings), *_conversion(findings), _splits(findings)]),
        _arms(findings, overview.censor),
        _statistics(findings, list(overview.comparisons.values())),
        _software(findings),
    ]


def citations(findings: Findings) -> list[str]:
    cited: dict[str, list[str]] = {}
    for method in findings.results.environment.get("methods", []):
        if method["citation"]:
            cited.setdefault(method["citation"], []).append(method["name"])
    return [f"{phrases.listed(dict.fromkeys(names))}: {citation}" for citation, names in cited.items()]


def _data(findings: Findings) -> str:
    dataset, suite, box = findings.results.dataset, findings.suite, findings.suite.box
    cohort, fwhm = dataset.cohort, dataset.smoothing_fwhm_mm
    people = f"{phrases.listed(head_count(cohort))} subjects"
    if is_synthetic(dataset):
        planted = suite.synthetic
        settings = f"{planted.people} people, pattern {planted.pattern}, effect {planted.effect:g}, seed {planted.seed}"
        origin = f"were synthesised for {people} ({settings})"
    else:
        source = f" of {SOURCES[cohort.source]}" if cohort.source in SOURCES else ""
        maker = f", and were made by {PIPELINES[cohort.pipeline]}" if cohort.pipeline in PIPELINES else ""
        origin = f"came from {people}{source}, one scan each{maker}"
    smoothing = f"smoothed to {fwhm:g} mm FWHM" if fwhm else "smoothed by an unknown amount"
    averaged = f" Each patch was block-averaged by a factor of {suite.downsample}." if suite.downsample > 1 else ""
    images, scaled = "Grey-matter maps", ""
    if cohort.modality == "t1":
        images, scaled = "T1-weighted scans in MNI space", f" {T1_SCALING}"
    return (
        f"{images} {origin}.{scaled} They were {'left unsmoothed' if fwhm == 0 else smoothing} and cropped to "
        f"{phrases.size(box.shape)} voxels of {box.voxel_mm:g} mm, the first at MNI "
        f"{phrases.setting(box.first_voxel_mm)} mm.{averaged}"
    )


def _conversion(findings: Findings) -> list[str]:
    """The rule behind the labels of each cohort that had one."""
    results, suite = findings.results, findings.suite
    cohorts = {
        "": (results.dataset, suite.cohort),
        "In the second cohort, ": (results.test_dataset, suite.test_cohort),
        "In the pre-training cohort, ": (results.pretrain_dataset, suite.pretrain_cohort),
    }
    return [
        where + conversion.in_words(settings.conversion)
        for where, (dataset, settings) in cohorts.items()
        if dataset and settings.conversion and not is_synthetic(dataset)
    ]


def _splits(findings: Findings) -> str:
    suite, splits = findings.suite, findings.results.splits
    sizes = splits.groupby(["part", "repeat"]).size()
    train, validation, test = (phrases.span(sizes[part]) for part in ("train", "validation", "test"))
    parts = f"{train} for training, {validation} for validation and {test} for testing"
    repeats = phrases.count(suite.repeats, "repeat")
    if suite.split.file or suite.split.by not in (None, "site"):
        text = (
            f"The splits of the {repeats} were read from a file. Where it gave no validation set, one was drawn from "
            f"the training set (seed {suite.seed}). A repeat had {parts}."
        )
    elif suite.split.by:
        text = (
            f"Each of {repeats} tested on one site, and neither trained nor validated on it. The validation set was "
            f"drawn from the other sites (seed {suite.seed}). A repeat had {parts}."
        )
    else:
        text = (
            f"In each of {repeats} (seed {suite.seed}) subjects were split at random, stratified by class, "
            f"into {parts}."
        )
    text += " All arms had the same splits."
    if suite.split.match:
        left = f", which left {phrases.span(findings.scores.n)}" if len(findings.scores) else ""
        text += (
            " Each test subject of the smaller class was matched with the most similar unused one of the other, by "
            f"mean absolute voxel difference{left}."
        )
    if second := findings.results.test_dataset:
        text += f" A second cohort ({phrases.listed(head_count(second.cohort))}) was scored, and never trained on."
    return text


def _arms(findings: Findings, censor: Censor) -> str:
    arms = findings.suite.arms

    def methods(kind: str) -> str:
        return _by_arm({name: method(getattr(arm, kind)) for name, arm in arms.items()})

    def method(choice: MethodChoice) -> str:
        values = {key: phrases.setting(value) for key, value in censor.option(choice.options).items()}
        options = [
            f"{key} {text if len(text) <= LONGEST_OPTION else 'as in the manifest'}" for key, text in values.items()
        ]
        return f"{choice.name} ({', '.join(options)})" if options else choice.name

    def training(stage: Training) -> str:
        stopping = "no early stopping" if stage.patience is None else f"patience {stage.patience}"
        decay = f" weight decay {stage.weight_decay:g}," if stage.weight_decay else ""
        return (
            f"learning rate {stage.learning_rate:g},{decay} batch size {stage.batch_size}, at most "
            f"{phrases.count(stage.epochs, 'epoch')}, {stopping} and "
            f"{'balanced' if stage.class_weights else 'no'} class weights"
        )

    sentences = [
        f"The sampler was {methods('sampler')}.",
        *_for_arms({name: _normalising(arm.normalise) for name, arm in arms.items()}),
        f"The network was {methods('network')}.",
        *_for_arms({name: _networks(findings, name) for name in arms}),
        *_for_arms({name: _augmenting(arm.augment, findings.suite.downsample) for name, arm in arms.items()}),
        f"The fusion was {methods('fusion')}.",
    ]
    for setting, stage in STAGES.items():
        trained = findings.by_epochs(setting)
        names = set(trained.arm)
        if settings := {name: training(getattr(arm, setting)) for name, arm in arms.items() if name in names}:
            sentences.append(f"{stage.capitalize()}s that train by epochs had {_by_arm(settings)}.")
            unit = "epoch" if trained.epochs.max() == 1 else "epochs"
            sentences.append(f"They ran for {phrases.span(trained.epochs)} {unit}.")
    if first := findings.results.pretrain_dataset:
        pretrained = {name: training(arm.pretraining) for name, arm in arms.items() if arm.pretraining}
        by_site = findings.suite.split.by == "site" and "site" in first.cohort.subjects
        sentences.append(
            f"In each repeat, the networks of {phrases.listed(pretrained)} were first trained on "
            f"{phrases.listed(head_count(first.cohort))} {'SYNTHETIC' if is_synthetic(first) else 'other'} subjects, "
            f"less {'those of the held-out site and ' if by_site else ''}a part that served for validation. They were "
            "then fine-tuned. Nobody who was trained, validated or tested on later took part in pre-training, which "
            f"had {_by_arm(pretrained)}."
        )
    recorded = all("covariates" in method for method in findings.results.environment.get("methods") or [{}])
    if any(map(findings.covariates, arms)):
        otherwise = "none" if recorded else "not recorded"
        used = {name: phrases.listed(findings.covariates(name) or [otherwise]) for name in arms}
        sentences.append(f"Of this cohort's covariates, those that the methods declared were {_by_arm(used)}.")
    elif recorded:
        sentences.append("No method declared that it uses a covariate of this cohort, such as age, sex or head size.")
    for fraction in dict.fromkeys(arm.train_fraction for arm in arms.values() if arm.train_fraction < 1):
        names_of = phrases.listed(name for name, arm in arms.items() if arm.train_fraction == fraction)
        sentences.append(f"Only {100 * fraction:g}% of the training set was given to {names_of}.")
    if shuffled := [name for name, arm in arms.items() if arm.shuffle_labels]:
        sentences.append(f"Training and validation labels were shuffled for {phrases.listed(shuffled)}.")
    if tuned := {name: keys for name, arm in arms.items() if (keys := _own_in_each_repeat(arm))}:
        sentences += [f"In {phrases.listed(tuned)}, each repeat overrode some of these, as the manifest shows."]
        sentences += [f"Those settings were {_by_arm(tuned)}."]
    sentences += [
        f"In each repeat, {name} is whichever of {phrases.count(len(tried), 'arm')} had the highest validation AUC."
        for name, tried in findings.suite.best_of.items()
    ]
    return " ".join(sentences)


def _own_in_each_repeat(arm: Arm) -> str:
    changes = (each for tuned in arm.per_repeat.values() for each in tuned.changes.items())
    keys = sorted({f"{part}.{key}" for part, values in changes for key in values})
    return phrases.listed(keys) if keys else ""


def _networks(findings: Findings, arm: str) -> str:
    if findings.is_whole(arm):
        return "one network was given the whole box"
    if findings.is_bag(arm):
        return "one network took all of a subject's patches at once"
    if findings.suite.arms[arm].share:
        return "one network was shared by all patches, with each patch of each subject as a sample"
    return "a separate network was fitted on each patch"


def _normalising(normalise: Normalise) -> str:
    covariates = phrases.listed(normalise.adjust_for) if normalise.adjust_for else ""
    steps = {
        "divided by its own mean": normalise.relative,
        f"smoothed by a further {normalise.smooth_mm:g} mm FWHM": normalise.smooth_mm,
        f"adjusted for {covariates} by a regression at each voxel": covariates,
        "standardised by the mean map and the SD": normalise.standardise,
    }
    done = ", then ".join(step for step, used in steps.items() if used)
    learned = ", with figures from the training subjects alone" if normalise.learns else ""
    return done and f"the map that a network saw was {done}{learned}"


def _augmenting(augment: Augment, downsample: int) -> str:
    shift = "moved to any place"
    if augment.shift != "anywhere":  # patches move by whole blocks
        shift = f"shifted by up to {phrases.count(downsample * ceil(augment.shift / downsample), 'voxel')}"
    steps = {
        shift: augment.shift,
        "mirrored from left to right half of the time": augment.mirror,
        f"given normal noise with an SD of {augment.noise:g}": augment.noise,
    }
    done = [step for step, used in steps.items() if used]
    return f"in each training step, and never for scoring, patches were {phrases.listed(done)}" if done else ""


def _for_arms(clauses: Mapping[str, str]) -> list[str]:
    """A sentence for each distinct clause that is not empty. It names its arms, unless it holds for all."""
    sentences = []
    for clause in filter(None, dict.fromkeys(clauses.values())):
        arms = [arm for arm, own in clauses.items() if own == clause]
        text = clause if len(arms) == len(clauses) else f"for {phrases.listed(arms)}, {clause}"
        sentences.append(f"{text[0].upper()}{text[1:]}.")
    return sentences


def _by_arm(values: Mapping[str, str]) -> str:
    """Each distinct value with its arms. The commonest comes last, and does not list them if they are many."""
    groups: dict[str, list[str]] = {}
    for arm, value in values.items():
        groups.setdefault(value, []).append(arm)
    commonest = max(groups, key=lambda value: len(groups[value]))
    if len(groups) == 1:
        return commonest
    rest = groups.pop(commonest) if len(groups[commonest]) > 3 else None
    clauses = [f"{value} for {phrases.listed(arms)}" for value, arms in groups.items()]
    return "; ".join([*clauses, f"{commonest} for the other arms"] if rest else clauses)


def _statistics(findings: Findings, comparisons: Sequence[Comparison]) -> str:
    positive, _ = class_names(findings.results.dataset.cohort)
    sentences = [
        f"A probability of {THRESHOLD} or more was a call of {positive}, the positive class, and AUC was computed from "
        "probabilities."
    ]
    if not comparisons:
        return sentences[0]
    tests = comparisons[0].auc_tests  # every table has the same design
    if all(comparison.auc_tests.reason for comparison in comparisons):
        sentences.append(f"No test on AUC was made. {tests.reason}")
    else:
        sentences.append(
            f"Arms were compared with each other and with chance on the whole test set, by {tests.method} (two-sided, "
            "at 0.05), with Holm's adjustment over the comparisons of each table. That test is this software's own: "
            "its allowance for the training subjects comes from simulation, and is no published result."
        )
        sentences += [
            f'In the table "{each.heading}", each arm was compared with {each.spec.reference} only.'
            for each in comparisons
            if each.spec.reference
        ]
    if any(pair.p is not None for comparison in comparisons for pair in comparison.accuracy_tests):
        sentences.append(
            f"Accuracy on the {findings.test_set} was also compared, paired by repeat, with Nadeau and Bengio's "
            "corrected resampled t-test, and with the paper's repeated-measures ANOVA and Tukey tests."
        )
    elif not findings.random_splits:
        sentences.append("Accuracy was not tested, because the tests on accuracy hold for random splits only.")
    if second := next((comparison for comparison in comparisons if comparison.second_scores is not None), None):
        sentences.append(
            f"On the second cohort, arms were compared by {second.second_auc_tests.method}, and on balanced accuracy "
            "by a bootstrap over subjects and repeats."
        )
    return " ".join(sentences)


def _software(findings: Findings) -> str:
    environment, suite = findings.results.environment, findings.suite
    facts = [f"{key} {environment[key]}" for key in ("device", "hardware") if environment.get(key)]
    facts += [suite.precision, "deterministic kernels" if suite.deterministic else "non-deterministic kernels"]
    sentences = [f"The study was made by {maker(findings)}.", f"Training used {'; '.join(facts)}."]

    def used(software: ArmSoftware) -> str:
        keras = f"keras on {environment['backend']}" if environment.get("backend") else "keras"
        frameworks = [keras if name == "keras" else name for name in software.frameworks]
        return phrases.listed(frameworks) if frameworks else "no neural-network framework"

    if len(findings.software) == len(suite.arms):
        sentences.append(f"The methods used {_by_arm({arm: used(each) for arm, each in findings.software.items()})}.")
    else:
        sentences.append("The study did not record which framework each arm used.")
    versions = dict(environment.get("versions", {}))
    for software in findings.software.values():
        versions |= software.libraries
    if others := [f"{name} {version}" for name, version in sorted(versions.items()) if name != OUR_DISTRIBUTION]:
        sentences.append(f"Installed at the time: {', '.join(others)}.")
    return " ".join(sentences)


def maker(findings: Findings) -> str:
    """The release that trained the study, which may be older than the one that writes its report."""
    version = findings.results.environment.get("versions", {}).get(OUR_DISTRIBUTION)
    return f"{OUR_DISTRIBUTION} {version or '(version not recorded)'}"
