"""The time to match one repeat's test set, for cohorts of 1, 2 and 10 times the paper's 187 + 229 people.

The maps are noise of 91 x 115 x 91 voxels. Only the test subjects are made, since matching reads no others.
"""

import time

import numpy as np

from adpatch.sampling.splits import match
from adpatch.suite.settings import Box

PATIENTS, CONTROLS = 37, 46  # in the paper's test set


def main() -> None:
    for scale in (1, 1, 2, 10):  # the first time also compiles
        labels = np.repeat([1, 0], [scale * PATIENTS, scale * CONTROLS])
        volumes = np.random.default_rng(0).random((len(labels), *Box().shape), np.float32)
        started = time.process_time()
        match(volumes, labels, np.arange(len(labels)))
        print(f"{416 * scale:5} people{time.process_time() - started:7.2f} CPU s", flush=True)


if __name__ == "__main__":
    main()
