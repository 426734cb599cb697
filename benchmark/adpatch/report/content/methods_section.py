"""The methods, written from what really ran."""

from collections.abc import Iterable, Mapping

from adpatch.analysis.metrics import THRESHOLD
from adpatch.contracts import Training
from adpatch.report.content import phrases
from adpatch.report.content.demographics import class_names, class_sizes, head_count, is_synthetic
from adpatch.report.content.findings import STAGES, Findings
from adpatch.report.content.privacy import Censor
from adpatch.suite.settings import MethodChoice

SOURCES = {"adni": "ADNI", "oasis1": "OASIS-1", "oasis2": "OASIS-2", "bids": "a BIDS data set"}
PIPELINES = {
    "cat12": "CAT12",
    "spm": "SPM",
    "clinica": "Clinica",
    "fsl-vbm": "FSL-VBM",
    "fmriprep": "fMRIPrep",
    "ants": "ANTs",
}
LONGEST_OPTION = 80


def methods_paragraphs(findings: Findings, censor: Censor) -> list[str]:
    return [
        f"{_data(findings)} {_splits(findings)}",
        _arms(findings, censor),
        _statistics(findings),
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
        origin = f"were synthesised for {people} (effect {suite.synthetic.effect:g}, seed {suite.synthetic.seed})"
    else:
        source = f" of {SOURCES[cohort.source]}" if cohort.source in SOURCES else ""
        maker = f", and were made by {PIPELINES[cohort.pipeline]}" if cohort.pipeline in PIPELINES else ""
        origin = f"came from {people}{source}, one scan each{maker}"
    smoothing = f"smoothed to {fwhm:g} mm FWHM" if fwhm else "smoothed by an unknown amount"
    averaged = f" Each patch was block-averaged by a factor of {suite.downsample}." * (suite.downsample > 1)
    return (
        f"Grey-matter maps {origin}. They were {'left unsmoothed' if fwhm == 0 else smoothing} and cropped to "
        f"{phrases.size(box.shape)} voxels of {box.voxel_mm:g} mm, the first at MNI "
        f"{phrases.setting(box.first_voxel_mm)} mm.{averaged}"
    )


def _splits(findings: Findings) -> str:
    suite, splits = findings.suite, findings.results.splits
    sizes = splits.groupby(["part", "repeat"]).size()
    train, validation, test = (phrases.span(sizes[part]) for part in ("train", "validation", "test"))
    text = (
        f"In each of {phrases.count(suite.repeats, 'repeat')} (seed {suite.seed}) subjects were split at random, "
        f"stratified by class, into {train} for training, {validation} for validation and {test} for testing. "
        "All arms had the same splits."
    )
    if suite.split.match:
        left = f", which left {phrases.span(findings.scores.n)}" if len(findings.scores) else ""
        text += (
            " Each test subject of the smaller class was matched with the most similar unused one of the other, by "
            f"mean absolute voxel difference{left}."
        )
    if second := findings.results.test_dataset:
        text += " A second cohort of {} + {} subjects was scored, and never trained on.".format(
            *class_sizes(second.cohort)
        )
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
        return (
            f"learning rate {stage.learning_rate:g}, batch size {stage.batch_size}, at most "
            f"{phrases.count(stage.epochs, 'epoch')}, {stopping} and "
            f"{'balanced' if stage.class_weights else 'no'} class weights"
        )

    sentences = [
        f"The sampler was {methods('sampler')}.",
        f"A separate network was fitted on each patch: {methods('network')}.",
        f"The fusion was {methods('fusion')}.",
    ]
    for setting, stage in STAGES.items():
        trained = findings.by_epochs(setting)
        names = set(trained.arm)
        if settings := {name: training(getattr(arm, setting)) for name, arm in arms.items() if name in names}:
            sentences.append(f"{stage.capitalize()}s that train by epochs had {_by_arm(settings)}.")
            sentences.append(f"They ran for {phrases.span(trained.epochs)} epochs.")
    for fraction in dict.fromkeys(arm.train_fraction for arm in arms.values() if arm.train_fraction < 1):
        names_of = phrases.listed(name for name, arm in arms.items() if arm.train_fraction == fraction)
        sentences.append(f"Only {100 * fraction:g}% of the training set was given to {names_of}.")
    if shuffled := [name for name, arm in arms.items() if arm.shuffle_labels]:
        sentences.append(f"Training and validation labels were shuffled for {phrases.listed(shuffled)}.")
    if tuned := [name for name, arm in arms.items() if arm.per_repeat]:
        sentences.append(f"Repeats of {phrases.listed(tuned)} override these with the settings in the manifest.")
    sentences += [
        f"In each repeat, {name} is whichever of {phrases.count(len(tried), 'arm')} had the highest validation AUC."
        for name, tried in findings.suite.best_of.items()
    ]
    return " ".join(sentences)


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


def _statistics(findings: Findings) -> str:
    positive, _ = class_names(findings.results.dataset.cohort)
    second = " On the second cohort, balanced accuracy was compared by a bootstrap over subjects and repeats."
    return (
        f"A probability of {THRESHOLD} or more was a call of {positive}, the positive class, and AUC was computed from "
        f"probabilities. Arms were compared on accuracy on the {findings.test_set}, paired by repeat, with Nadeau and "
        "Bengio's corrected resampled t-test (two-sided, at 0.05) and Holm's adjustment over the pairs of each table. "
        "The paper's repeated-measures ANOVA and Tukey tests are given beside it."
    ) + second * (findings.results.test_dataset is not None)


def _software(findings: Findings) -> str:
    environment = findings.results.environment
    facts = [f"{key} {_plain(environment[key])}" for key in ("device", "hardware", "backend") if key in environment]
    kernels = "deterministic" if findings.suite.deterministic else "non-deterministic"
    versions = f" Versions: {_plain(environment['versions'])}." if environment.get("versions") else ""
    return f"Training used {'; '.join([*facts, findings.suite.precision, f'{kernels} kernels'])}.{versions}"


def _plain(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {_plain(item)}" for key, item in value.items())
    return ", ".join(map(_plain, value)) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)
