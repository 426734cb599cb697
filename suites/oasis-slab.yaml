# Real patients, but only a coronal slab of each brain. Run it with --data on the slab cohort's table.
title: Patch sampling on a slab of OASIS-1
notes:
  - >-
    The maps cover only a 12 mm coronal slab through the hippocampi. Each was derived from ten T1 slices by three-class
    k-means on intensity and placed in MNI space by one affine shared by all subjects. They are not CAT12 maps, they are
    not modulated, and left and right are unverified. AD means CDR > 0, and 70 of the 100 patients are very mild
    (CDR 0.5). Controls have CDR 0 and are 60 or older. The box cuts off 5.6% of the maps' signal.
  - >-
    The default L2 strength (1e-4) was chosen in a pilot on this slab that read test scores, so the CNNs' scores here
    may be slightly optimistic. No other setting was chosen on these data. But this cohort has been looked at before:
    earlier studies ran most of these arms on these splits, and the reference arms were declared after them. The arms
    linear and recommended keep the settings that were frozen on planted atrophy, before they first ran here.

box: {shape: [91, 8, 91], first_voxel_mm: [67.5, -31.5, -60]}

arms:
  whole: {title: whole slab, sampler: whole, network: {name: vgg, first_pool: 3}, fusion: none, training: {epochs: 300}}
  grid24: {title: 24 x 8 x 24 grid, sampler: {name: grid, size: [24, 8, 24]}}
  grid32: {title: 32 x 8 x 32 grid, sampler: {name: grid, size: [32, 8, 32]}}
  grid48: {title: 48 x 8 x 48 grid, sampler: {name: grid, size: [48, 8, 48]}}
  hippocampi: {title: 32 x 8 x 32 hippocampi, sampler: &hippocampi {name: roi, size: [32, 8, 32]}}
  ttest: {title: 32 x 8 x 32 by t-test, sampler: &ttest {name: ttest, size: [32, 8, 32], count: 2}}
  random: {title: 32 x 8 x 32 at random, sampler: {name: random, size: [32, 8, 32], count: 2}}
  grid32-vote: {title: "32 x 8 x 32 grid, soft vote", sampler: {name: grid, size: [32, 8, 32]}, fusion: vote}
  hippocampi-vote: {title: "hippocampi, soft vote", sampler: *hippocampi, fusion: vote}
  hippocampi-attention: {title: "hippocampi, attention", sampler: *hippocampi, fusion: attention}
  hippocampi-conv4: {title: "hippocampi, Conv4-FC3", sampler: *hippocampi, network: conv4-fc3}
  svm: {title: linear SVM, sampler: whole, network: svm, fusion: none}
  linear: {title: linear discriminants, sampler: whole, network: linear, fusion: none}
  recommended:  # as in `planted`. Its blocks are 3 mm here, since the box is small, and the cohort has no tiv
    title: every small patch against healthy people's
    sampler: whole
    network: normative
    fusion: none
    training: {learning_rate: 0.03, epochs: 20, patience: null}
  age-sex: {title: age and sex, sampler: whole, network: age-sex, fusion: none}
  shuffled: {title: "hippocampi, shuffled labels", sampler: *hippocampi, shuffle_labels: true}

best_of:
  best-cnn:
    [whole, grid24, grid32, grid48, hippocampi, ttest, random, grid32-vote, hippocampi-vote, hippocampi-attention, hippocampi-conv4]

tables:
  cohort: {kind: cohort, title: The cohort}
  samplers: {title: Samplers, arms: [whole, grid24, grid32, grid48, hippocampi, ttest, random], reference: whole}
  methods:
    title: Networks and fusions
    arms: [hippocampi, hippocampi-vote, hippocampi-attention, hippocampi-conv4, grid32, grid32-vote]
  best: {title: The CNN that validates best against the linear SVM, arms: [best-cnn, svm]}
  strong: {title: Against the linear control, arms: [recommended, hippocampi, svm], reference: linear}
  controls: {title: Controls, arms: [best-cnn, svm, age-sex, shuffled]}
