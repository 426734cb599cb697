"""Dropout with the very masks that Keras draws on TensorFlow, so that a seed gives the same fit with either.

Asking Keras for the masks would add a quarter to the step of a small network. The generator is Philox 4x32-10, from
Salmon et al. (2011), "Parallel random numbers: as easy as 1, 2, 3". It scrambles a counter of four words with a key of
two. The words have 32 bits, and are held in 64 so that a product fits.
"""

from math import ceil, prod
from typing import Any

import numpy as np
from numba import float32, uint32, uint64

from adpatch.training.kernels.compiler import helper, kernel, writes

MULTIPLIERS, KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
SEEDING_KEY = 0x3EC8F720, 0x02461E29  # TensorFlow's
MANTISSA = 2**23  # a uniform number in [0, 1) is a word's lowest 23 bits


def dropout_factors(shape: tuple[int, ...], rate: float, seed: np.ndarray) -> np.ndarray:
    """What to multiply a layer's inputs by: 0 or 1 / (1 - rate). `seed` is the state of a Keras `SeedGenerator`."""
    factors = np.empty(4 * ceil(prod(shape) / 4), np.float32)
    _fill(factors, rate, *(int(part) % (2**31 - 2) for part in seed))
    return factors[: prod(shape)].reshape(shape)


@helper
def _philox(a: Any, b: Any, c: Any, d: Any, low_key: Any, high_key: Any) -> tuple[Any, Any, Any, Any]:
    for turn in range(10):
        first, second = uint64(uint32(a)) * uint64(MULTIPLIERS[0]), uint64(uint32(c)) * uint64(MULTIPLIERS[1])
        a, b = second >> uint64(32) ^ b ^ low_key + uint64(turn * KEY_STEPS[0]), second
        c, d = first >> uint64(32) ^ d ^ high_key + uint64(turn * KEY_STEPS[1]), first
    return uint64(uint32(a)), uint64(uint32(b)), uint64(uint32(c)), uint64(uint32(d))


@kernel(writes(float32, 1), float32, uint64, uint64)
def _fill(factors: Any, rate: float, seed: int, draws: int) -> None:
    zero, kept = uint64(0), float32(1) / (float32(1) - rate)
    low_key, high_key, c, d = _philox(seed, zero, draws, zero, uint64(SEEDING_KEY[0]), uint64(SEEDING_KEY[1]))
    for counter in range(len(factors) // 4):
        words = _philox(uint64(counter), zero, c, d, low_key, high_key)
        for place in range(4):
            uniform = float32(uint32(words[place] % uint64(MANTISSA))) / float32(MANTISSA)
            factors[4 * counter + place] = kept if uniform >= rate else float32(0)
