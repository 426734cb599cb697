"""The built-in methods. They register as anyone's do."""

import adpatch


@adpatch.hookimpl
def adpatch_samplers() -> dict[str, type[adpatch.Sampler]]:
    from adpatch_plugins.samplers import grid, roi, slabs, whole

    return {"grid": grid.Grid, "roi": roi.Roi, "slabs": slabs.Slabs, "whole": whole.Whole}


@adpatch.hookimpl
def adpatch_networks() -> dict[str, type[adpatch.Network]]:
    from adpatch_plugins.networks import vgg

    return {"vgg": vgg.Vgg}


@adpatch.hookimpl
def adpatch_fusions() -> dict[str, type[adpatch.Fusion]]:
    from adpatch_plugins.fusions import concat, none

    return {"concat": concat.Concat, "none": none.NoFusion}
