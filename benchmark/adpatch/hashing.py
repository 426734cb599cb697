"""Keys and seeds from plain values."""

import hashlib
import json

import numpy as np


def digest(*parts: object) -> str:
    """A hash of JSON values that is the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def seeded(*parts: object) -> np.random.Generator:
    return np.random.default_rng(int(digest(*parts), 16))
