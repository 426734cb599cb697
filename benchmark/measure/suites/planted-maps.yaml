# `planted` with ADNI's subtypes. Give their three images with --set, as reports/README.md shows.
extends: planted
title: Samplers on planted atrophy, with ADNI's subtypes
synthetic: {pattern: maps}
notes:
  - >-
    The patterns of atrophy are from Sun, Mormino, Chen, Sabuncu and Yeo (2019), under the MIT licence, from data of the
    Alzheimer's Disease Neuroimaging Initiative.
