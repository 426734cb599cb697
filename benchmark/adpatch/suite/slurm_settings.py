"""The settings of a Slurm cluster."""

from pydantic import Field, PositiveFloat, PositiveInt

from adpatch.contracts import Settings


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
