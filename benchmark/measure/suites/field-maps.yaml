# `field-planted` with ADNI's subtypes. Give their three images with --set, as reports/README.md shows.
extends: field-planted
title: Published patch methods, scaled down, on ADNI's subtypes
synthetic: {pattern: maps}
notes:
  - >-
    These are scaled-down adaptations: narrow networks that see 6 mm voxels and train briefly. Their scores say nothing
    against the published figures.
  - >-
    The patterns of atrophy are from Sun, Mormino, Chen, Sabuncu and Yeo (2019), under the MIT licence, from data of the
    Alzheimer's Disease Neuroimaging Initiative.
