"""The synthetic cohort, which needs no download."""

from collections.abc import Iterator
from importlib.metadata import version

import numpy as np
import pandas as pd

from adpatch._util.console import progress
from adpatch._util.hashing import code_digest, digest
from adpatch._util.store import Store
from adpatch.cohort.people import Cohort
from adpatch.suite.settings import Box
from adpatch.suite.synthetic_settings import SyntheticSettings
from adpatch.volumes import generator
from adpatch.volumes.array import box_values, open_array, write_array
from adpatch.volumes.dataset import Dataset
from adpatch.volumes.generator import Generator, Person, atrophy_map, draw_people
from adpatch.volumes.threads import in_threads

__all__ = ["atrophy_map", "synthetic_dataset"]

NOTE = "These people are made up: a template, warped and scaled at random, with planted atrophy."
CREDIT = (
    "Made from the ICBM152 2009a symmetric template, McConnell Brain Imaging Centre, Montreal Neurological Institute "
    "(Fonov et al. 2011), as distributed with nilearn."
)


def synthetic_dataset(settings: SyntheticSettings, box: Box, store: Store) -> Dataset:
    """The cohort that the settings describe, made once and then served from the store."""
    people = draw_people(settings)
    parameters = settings.positive, settings.negative, float(settings.effect), settings.seed
    fingerprint = digest("synthetic", generator.VERSION, parameters, box_values(box))
    libraries = [version(name) for name in ("nilearn", "numpy", "scipy")]
    key = digest(fingerprint, code_digest(generator.__name__, "adpatch.volumes.grid"), libraries)
    with store.claim(key):
        array = open_array(store, key) or write_array(store, key, box.shape, _maps(people, box))
    cohort = Cohort(_subjects(people), source="synthetic", pipeline="synthetic", notes=(NOTE,), credit=CREDIT)
    return Dataset(cohort, array.path, array.digests, fingerprint, array.mean, float(box.smooth_fwhm_mm))


def _maps(people: list[Person], box: Box) -> Iterator[np.ndarray]:
    with progress("Making synthetic maps", len(people)) as advance:
        for volume in in_threads(Generator(box).draw, people):
            yield volume
            advance()


def _subjects(people: list[Person]) -> pd.DataFrame:
    digits = max(4, len(str(len(people))))
    return pd.DataFrame(
        {
            "subject": f"SYN{number:0{digits}}",
            "label": person.label,
            "diagnosis": "AD" if person.label else "CN",
            "path": "",
            "age": person.age,
            "sex": person.sex,
            "education": float(person.education),
            "mmse": float(person.mmse),
        }
        for number, person in enumerate(people, 1)
    )
