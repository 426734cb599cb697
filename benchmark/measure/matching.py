"""Time and memory of matching one repeat's test set, for cohorts of 1, 2 and 10 times the paper's 187 + 229 people.

The maps are noise of 91 x 115 x 91 voxels. Only the test subjects are made, since matching reads no others.
"""

import time
import tracemalloc

import numpy as np

from adpatch.sampling.splits import match
from adpatch.suite.settings import Box

PATIENTS, CONTROLS = 37, 46  # in the paper's test set


def main() -> None:
    for scale in (1, 2, 10):
        labels = np.repeat([1, 0], [scale * PATIENTS, scale * CONTROLS])
        volumes = np.random.default_rng(0).random((len(labels), *Box().shape), np.float32)
        tracemalloc.start()
        started = time.process_time()
        match(volumes, labels, np.arange(len(labels)))
        seconds, peak = time.process_time() - started, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{416 * scale:5} people{seconds:7.2f} CPU s{peak / 1e6:6.0f} MB allocated at most", flush=True)


if __name__ == "__main__":
    main()
