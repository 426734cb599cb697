"""Compare a MONAI network with the paper's Keras network, on a small synthetic cohort.

Install adpatch-bench with its `torch` extra, and `monai`. Then run `python examples/monai_network.py`.
This file is also the plugin that its suite, monai_network.yaml, names.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import adpatch

if TYPE_CHECKING:
    import torch


class MonaiClassifier(adpatch.TorchNetwork):
    """MONAI's small residual classifier."""

    feature_layer = "net"  # all its convolutions; `print(module)` shows the names

    channels: tuple[int, ...] = (8, 16, 32)  # each field is an option in a suite

    def build(self, shape: tuple[int, int, int]) -> "torch.nn.Module":
        from monai.networks.nets import Classifier  # here, so that commands that train nothing start quickly

        # It takes (subjects, 1, x, y, z) and returns two logits, which is what the harness expects.
        strides = [2] * len(self.channels)
        return Classifier((1, *shape), 2, self.channels, strides, num_res_units=1, norm=("group", {"num_groups": 1}))


@adpatch.hookimpl
def adpatch_networks() -> dict[str, type[adpatch.Network]]:
    return {"monai-classifier": MonaiClassifier}


if __name__ == "__main__":
    tables = adpatch.run(Path(__file__).with_suffix(".yaml"), jobs=1)
    print(tables["networks"].to_string())
