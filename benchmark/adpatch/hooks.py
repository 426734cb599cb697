"""The hooks through which every method registers, ours included."""

from collections.abc import Mapping

import pluggy

from adpatch.contracts import Fusion, Network, Sampler

hookspec = pluggy.HookspecMarker("adpatch")
hookimpl = pluggy.HookimplMarker("adpatch")


@hookspec
def adpatch_samplers() -> Mapping[str, type[Sampler]]:
    """Samplers, by the name that a suite gives them."""
    raise NotImplementedError


@hookspec
def adpatch_networks() -> Mapping[str, type[Network]]:
    """Networks, by the name that a suite gives them."""
    raise NotImplementedError


@hookspec
def adpatch_fusions() -> Mapping[str, type[Fusion]]:
    """Fusions, by the name that a suite gives them."""
    raise NotImplementedError
