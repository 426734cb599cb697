from adpatch.volumes.checks import _differences as differences
from adpatch.volumes.checks import check_second_cohort
from adpatch.volumes.dataset import Dataset

__all__ = ["differences", "shared_people"]


def shared_people(first: Dataset, second: Dataset) -> list[str]:
    check_second_cohort(first, second)
    return []
