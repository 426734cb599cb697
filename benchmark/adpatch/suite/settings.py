"""A suite's settings. Every default is the paper's protocol."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    StringConstraints,
    model_validator,
)

from adpatch._util.paths import expand_home
from adpatch.contracts import Patch, Settings, Training
from adpatch.suite.cohort_settings import CohortSettings, SplitColumns
from adpatch.suite.reader import Key, Place
from adpatch.suite.synthetic_settings import SyntheticSettings
from adpatch.suite.table_settings import TableSettings

# Names of suites and tables become file names.
FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w .+()-]*$", max_length=100)]
ArmName = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f\x7f]+$", max_length=100)]
Length = Annotated[int, Field(ge=1, le=512)]
Tunable = Literal["sampler", "network", "fusion", "normalise", "augment", "training", "pretraining", "fusion_training"]

MAX_REPEATS = 1000
REHEARSAL: dict[str, Any] = {
    "repeats": 3,
    "downsample": 4,
    "max_epochs": 30,
    # So few people give few steps an epoch. At the paper's batch size and rate, every probability stays at one half.
    "training": {"learning_rate": 1e-3, "batch_size": 8},
    "fusion_training": {"learning_rate": 1e-3},
    "synthetic": {"positive": 45, "negative": 55},
}


class MethodChoice(Settings):
    """A method's name, alone or with its options."""

    model_config = ConfigDict(extra="allow")

    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Box(Settings):
    """The part of MNI space that patches are cut from."""

    shape: tuple[Length, Length, Length] = (91, 115, 91)
    first_voxel_mm: tuple[float, float, float] = (67.5, -100.5, -60)
    """Where voxel (0, 0, 0) lies. From there x runs to the left, y forwards and z upwards."""
    voxel_mm: PositiveFloat = 1.5
    smooth_fwhm_mm: float = Field(2, ge=0, le=30)

    @property
    def affine(self) -> np.ndarray:
        affine = np.diag([-self.voxel_mm, self.voxel_mm, self.voxel_mm, 1])
        affine[:3, 3] = self.first_voxel_mm
        return affine

    @property
    def whole(self) -> Patch:
        return Patch(corner=(0, 0, 0), size=self.shape)


class SplitSettings(Settings):
    """The fractions of each class that are held out."""

    validation: float = Field(0.1, gt=0, lt=1)
    test: float = Field(0.2, gt=0, lt=1)
    match: bool = True
    """Balance the test set by pairing each subject of the smaller class with the most similar of the other."""
    file: Path | None = None
    """Your own splits: a table, a folder of tables such as ClinicaDL's, or nnU-Net's JSON. It sets `repeats`."""
    by: Literal["site", "cohort"] | None = None
    """`site` tests on each site in turn. `cohort` follows the cohort's own tables and folders. It sets `repeats`."""
    columns: SplitColumns = SplitColumns()

    @model_validator(mode="after")
    def _leaves_a_training_set(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave nobody to train on; make their sum less than 1")
        if self.file and self.by:
            raise ValueError("file and by each give all the splits; keep one")
        return self


class Normalise(Settings):
    """What is done to a map before a network sees it, in this order. Samplers still see the plain maps."""

    relative: bool = False
    """Divide by the person's mean over the box, which is their total up to a constant."""
    smooth_mm: float = Field(0, ge=0, le=60)
    """Smooth further, with a Gaussian of this FWHM."""
    adjust_for: list[str] = []
    """Regress these covariates out of each voxel, with slopes from the training subjects."""
    standardise: bool = False
    """Take away the training subjects' mean map, and scale by their SD."""

    @property
    def learns(self) -> bool:
        return self.standardise or bool(self.adjust_for)


class Augment(Settings):
    """Random changes to the patches, drawn anew in each training step. Scoring uses the fixed patches."""

    shift: Annotated[int, Field(ge=0, le=512)] | Literal["anywhere"] = 0
    """Move each patch by up to so many voxels of the box along each axis, or to any place."""
    mirror: bool = False
    """Swap left and right in half of the samples."""
    noise: float = Field(0.0, ge=0)  # 0 would hash unlike the 0.0 of a suite that writes it out
    """The SD of normal noise, which is added after `normalise`."""


class Tuned(Settings):
    """What one repeat of an arm does differently. Each part overrides the arm's, key by key."""

    sampler: dict[str, Any] = {}
    network: dict[str, Any] = {}
    fusion: dict[str, Any] = {}
    normalise: Normalise = Normalise()
    augment: Augment = Augment()
    training: Training = Training()
    pretraining: Training = Training()
    fusion_training: Training = Training()
    tested_on: str | None = None
    """A fingerprint of the test set that tuning left out. A run on another split is refused: it could leak."""

    @property
    def changes(self) -> dict[str, dict[str, Any]]:
        """The keys that it gives, by part."""
        return {
            part: values if isinstance(values, dict) else values.model_dump(exclude_unset=True)
            for part, values in self
            if part in self.model_fields_set - {"tested_on"}
        }


class Arm(Settings):
    """One way to classify: a sampler, a network and a fusion."""

    sampler: MethodChoice
    network: MethodChoice = MethodChoice(name="vgg")
    fusion: MethodChoice = MethodChoice(name="concat")
    title: str = ""
    normalise: Normalise = Normalise()
    """Overrides the suite's, key by key."""
    share: bool = False
    """Train one network for all patches. Each patch of each subject is a sample."""
    augment: Augment = Augment()
    train_fraction: float = Field(1, gt=0, le=1)
    shuffle_labels: bool = False
    """A control: permute the labels of the training set and of the validation set, in pre-training too."""
    chosen_beforehand: bool = False
    """You state that no score on these people chose the arm's fixed patches. The report repeats that."""
    models_from_other_people: bool = False
    """You state that any exported model which an option names was trained on none of these people."""
    training: Training = Training()
    """Overrides the suite's, key by key."""
    pretraining: Training | None = None
    """Fit each network on `pretrain_cohort` first, and start from those weights. Overrides `training`, key by key."""
    fusion_training: Training = Training()
    """Overrides the suite's, key by key."""
    per_repeat: dict[NonNegativeInt, Tuned] = {}
    """Each repeat's own settings, as `tune` writes them."""
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """Dotted keys of this arm and their values. Each combination becomes an arm."""


class TuneSettings(Settings):
    """What `tune` tries. Without `search`, it is the paper's search: four settings of one arm, one at a time."""

    search: dict[str, dict[Tunable, dict[str, Annotated[list[Any], Field(min_length=1)]]]] = {}
    """For each arm, its parts, their options, and the values to try in combination."""
    budget: int = Field(10, ge=1, le=500)
    """The most combinations that any arm of `search` tries. Where it has more, they are drawn at random."""
    score: Literal["accuracy", "auc"] = "accuracy"
    folds: int = Field(5, ge=2, le=20)
    arm: str = "baseline"
    learning_rate: list[PositiveFloat] = [1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2]
    batch_size: list[PositiveInt] = [12, 24, 36, 48]
    dropout: list[Annotated[float, Field(ge=0, lt=1)]] = [0.3, 0.4, 0.5, 0.6, 0.7, 0.8]
    epochs: list[PositiveInt] = Field(list(range(100, 1001, 100)), min_length=1)

    @model_validator(mode="after")
    def _score_can_be_read(self) -> Self:
        if self.score == "auc" and not self.search:
            raise ValueError("the paper's search reads accuracy off its curves; for `auc`, list the values in `search`")
        return self


class Slurm(Settings):
    """What each job asks of a Slurm cluster."""

    partition: str | None = None
    account: str | None = None
    gpus: int = Field(1, ge=0, le=1)
    cpus: PositiveInt = 2
    memory_gb: PositiveFloat = 8
    """Memory for the whole job. It is requested as `--mem-per-cpu`, unless `options` has a request of its own."""
    minutes: PositiveInt = 240
    parallel: PositiveInt = 64
    """The most jobs to run at once."""
    setup: list[str] = []
    """Shell lines to run first, such as `module load`."""
    options: dict[str, str | None] = {}
    """Further sbatch options, such as `constraint`. Null leaves out one that is sent by default."""


class Suite(Settings):
    """A benchmark: arms to train, a protocol to train them under, and tables to report."""

    extends: str | None = None
    """A built-in suite's name, or a path."""
    name: FileName = "suite"
    """By default the file's stem; never inherited."""
    title: str = ""
    notes: list[str] = []
    """Paragraphs for the report, such as the data's credit and limits."""
    atlas: Path | None = None
    """An image of numbered regions in MNI space, with a table of their names beside it. By default Harvard-Oxford."""
    plugins: list[Path] = []
    data: str | None = None
    """A cohort table, a folder, `synthetic` or `oasis`."""
    cohort: CohortSettings = CohortSettings()
    test_data: str | None = None
    """A second cohort, which is scored and never trained on."""
    test_cohort: CohortSettings = CohortSettings()
    pretrain_data: str | None = None
    """Where the people for `pretraining` come from. By default `data`."""
    pretrain_cohort: CohortSettings = CohortSettings()
    """Nobody of the other two cohorts is used. If it comes from `data`, it takes all but its labels from `cohort`."""
    synthetic: SyntheticSettings = SyntheticSettings()
    box: Box = Box()
    seed: int = 0
    repeats: int = Field(20, ge=1, le=MAX_REPEATS)
    split: SplitSettings = SplitSettings()
    downsample: int = Field(1, ge=1, le=64)
    """Block-average each patch by this factor after cutting it."""
    normalise: Normalise = Normalise()
    training: Training = Training()
    fusion_training: Training = Training()
    max_epochs: PositiveInt | None = None
    """Caps every stage of every arm."""
    deterministic: bool = True
    """False lets a GPU use faster kernels whose results vary from run to run."""
    precision: Literal["float32", "tensorfloat32"] = "float32"
    arms: dict[ArmName, Arm] = Field(min_length=1)
    best_of: dict[ArmName, Annotated[list[str], Field(min_length=1)]] = {}
    """Further arms: in each repeat, whichever of the listed arms validates best."""
    tables: dict[FileName, TableSettings] = {}
    """With none, all arms make one."""
    slurm: Slurm = Slurm()
    tune: TuneSettings = TuneSettings()
    rehearsal: dict[str, Any] = REHEARSAL
    """Settings that apply when no data is named."""

    _places: dict[Key, Place] = PrivateAttr(default_factory=dict)
    _rehearsing: bool = PrivateAttr(default=False)

    @property
    def is_rehearsal(self) -> bool:
        return self._rehearsing

    @property
    def pretrains(self) -> bool:
        return any(arm.pretraining for arm in self.arms.values())

    def where(self, *key: str | int) -> str:
        """The start of a message about a setting, such as `study.yaml:14: arms.mine.sampler.size`."""
        return locate(self._places, *key)

    def path(self, path: Path, *key: str) -> Path:
        """A setting's path, which is relative to the file that gave it."""
        return (_place(self._places, key).folder / expand_home(path)).absolute()

    def as_plain_values(self) -> dict[str, Any]:
        """JSON values from which `model_validate` makes the same suite again."""
        values = self.model_dump(mode="json")
        for name, arm in self.arms.items():
            # A repeat's own settings override only the keys that they give.
            own = {str(repeat): tuned.model_dump(exclude_unset=True) for repeat, tuned in arm.per_repeat.items()}
            values["arms"][name]["per_repeat"] = own
        return values

    def capped(self, training: Training, override: Training) -> Training:
        """`training` with the keys that `override` sets, and no more than `max_epochs`."""
        settings = training.model_dump() | override.model_dump(exclude_unset=True)
        return Training(**settings | {"epochs": self.epoch_cap(settings["epochs"])})

    def varied(self, arm: Arm, tuned: Tuned | None) -> Arm:
        """The arm as one repeat has it."""
        parts = {}
        for part, values in tuned.changes.items() if tuned else ():
            own, given = getattr(arm, part), getattr(tuned, part)
            parts[part] = self.capped(own, given) if isinstance(own, Training) else own.model_copy(update=values)
        return arm.model_copy(update=parts)

    def epoch_cap(self, epochs: int) -> int:
        """So many epochs, or `max_epochs` if that is fewer."""
        return min(epochs, self.max_epochs or epochs)


def locate(places: dict[Key, Place], *key: str | int) -> str:
    label = _place(places, key).label
    return f"{label}: {'.'.join(map(str, key))}" if key else label


def _place(places: dict[Key, Place], key: Key) -> Place:
    return next((places[key[:n]] for n in range(len(key), -1, -1) if key[:n] in places), Place("suite", Path()))
