"""The hooks through which every method registers, ours included.

A plugin defines any of the three functions at the top level of its module, each under `@adpatch.hookimpl`. A name is
made of letters, digits, `-` and `_`. A hook may be called many times, because each repeat imports the plugin again.
"""

from collections.abc import Mapping

import pluggy

from adpatch.contracts import Fusion, Network, Sampler

hookspec = pluggy.HookspecMarker("adpatch")
hookimpl = pluggy.HookimplMarker("adpatch")
"""The decorator that marks a plugin's `adpatch_samplers`, `adpatch_networks` or `adpatch_fusions` as a hook."""


@hookspec
def adpatch_samplers() -> Mapping[str, type[Sampler]]:
    """Offer a plugin's samplers.

    Returns:
        Subclasses of `adpatch.Sampler` (not instances), by the name that a suite calls each.

    Example:
        ```python
        @adpatch.hookimpl
        def adpatch_samplers():
            return {"midline": Midline}
        ```
    """
    raise NotImplementedError


@hookspec
def adpatch_networks() -> Mapping[str, type[Network]]:
    """Offer a plugin's networks.

    Returns:
        Subclasses of `adpatch.Network` (not instances), by the name that a suite calls each.

    Example:
        ```python
        @adpatch.hookimpl
        def adpatch_networks():
            return {"shallow": Shallow}
        ```
    """
    raise NotImplementedError


@hookspec
def adpatch_fusions() -> Mapping[str, type[Fusion]]:
    """Offer a plugin's fusions.

    Returns:
        Subclasses of `adpatch.Fusion` (not instances), by the name that a suite calls each.

    Example:
        ```python
        @adpatch.hookimpl
        def adpatch_fusions():
            return {"median": Median}
        ```
    """
    raise NotImplementedError
