"""Keys and seeds from plain values."""

import hashlib
import json
import random

import numpy as np


def digest(*parts: object) -> str:
    """A hash of JSON values that is the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def seeded(*parts: object) -> np.random.Generator:
    return np.random.default_rng(int(digest(*parts), 16))


def seeded_for_plugin(*parts: object) -> np.random.Generator:
    """Also seeds the global generators, from which a library that a plugin calls may draw."""
    random.seed(digest(*parts))
    np.random.seed(random.getrandbits(32))
    return seeded(*parts)
