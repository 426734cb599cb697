# The four arms of the paper's Table 3, on real brains with a planted disease. reports/README.md has the commands.
extends: paper
title: The paper's Table 3 on real brains with planted atrophy
notes:
  - >-
    The disease is PLANTED. Half of these healthy people were given a mixture of three patterns of atrophy that were
    estimated from ADNI-1. Its strength was set beforehand, with another seed, so that a linear SVM has an accuracy near
    88%. So accuracies near the paper's are here by construction, and reproduce nothing.
  - >-
    The maps are not CAT12's. They are the grey-matter labels of CBICA's DLMUSE segmentations at 2 mm, registered to
    the ICBM152 2009a template and modulated.
  - >-
    Data: IXI, Information eXtraction from Images (EPSRC GR/S21533/02), https://brain-development.org/ixi-dataset/,
    CC BY-SA 3.0. The maps are modified versions of segmentations in CBICA's NiChart project
    (https://github.com/CBICA/NiChart_Project), under CBICA's software licence. The patterns of atrophy are from Sun,
    Mormino, Chen, Sabuncu and Yeo (2019), under the MIT licence, from data of the Alzheimer's Disease Neuroimaging
    Initiative.

seed: 21
repeats: 3

arms:
  svm: {title: linear SVM, sampler: whole, network: svm, fusion: none}
  linear: {title: linear discriminants, sampler: whole, network: linear, fusion: none}
  recommended:
    title: every small patch against healthy people's
    sampler: whole
    network: normative
    fusion: none
    training: {learning_rate: 0.03, epochs: 20, patience: null}

tables:
  cohort: {kind: cohort, title: The cohort}
  partition: {title: The arms of the paper's Table 3, arms: [cubic48, roi64, cuboid, baseline]}
  controls: {title: Against the linear control, arms: [cubic48, roi64, cuboid, baseline, svm, recommended], reference: linear}
