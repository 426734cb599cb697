# `field-planted` on IXI's brains with ADNI's subtypes. Run it with --data, as reports/README.md shows.
extends: field-planted
title: Published patch methods, scaled down, on real brains with planted atrophy
notes:
  - >-
    The disease is PLANTED. Half of these healthy people were given a mixture of three patterns of atrophy that were
    estimated from ADNI-1, as strong as in the synthetic cohorts.
  - >-
    These are scaled-down adaptations: narrow networks that see 6 mm voxels and train briefly. Their scores say nothing
    against the published figures.
  - >-
    Data: IXI, Information eXtraction from Images (EPSRC GR/S21533/02), https://brain-development.org/ixi-dataset/,
    CC BY-SA 3.0. The maps are modified versions of segmentations in CBICA's NiChart project
    (https://github.com/CBICA/NiChart_Project), under CBICA's software licence. The patterns of atrophy are from Sun,
    Mormino, Chen, Sabuncu and Yeo (2019), under the MIT licence, from data of the Alzheimer's Disease Neuroimaging
    Initiative.

split: {validation: 0.15, test: 0.3}
seed: 21
repeats: 5
