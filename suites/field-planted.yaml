# The suite `field`, scaled down to fit a CPU, on the people and splits of `planted`. It needs no data.
extends: field
title: Published patch methods, scaled down, on planted atrophy
notes:
  - >-
    These are scaled-down adaptations: narrow networks that see 6 mm voxels and train briefly. Their scores say nothing
    against the published figures.

data: synthetic
synthetic: {people: realistic, pattern: hidden, positive: 1000, negative: 1000}
box: {shape: [46, 58, 46], voxel_mm: 3}
split: {validation: 0.05, test: 0.85, match: false}
repeats: 3

# The widths and the training are those of `field`'s rehearsal. Sizes are halved, since voxels are twice as wide.
downsample: 2
normalise: {smooth_mm: 12, adjust_for: [age, tiv], standardise: true}
training: &brief {learning_rate: 1e-3, batch_size: 10, epochs: 10, patience: null}
fusion_training: {epochs: 20, patience: 8, batch_size: 12}

arms:
  wen-single:
    sampler: {size: 25}
    network: &half {width: 0.5, l2: 0}
    training: {learning_rate: 2e-3, batch_size: 32, epochs: 4}
  wen-multi: {sampler: {size: 25}, network: *half, training: {<<: *brief, epochs: 6}}
  wen-roi: {sampler: {size: 25}, network: *half, training: *brief}
  qiu:
    sampler: {size: 24, stride: 17}
    network: {width: 0.2, pad: true}
    training: {learning_rate: 1e-3, batch_size: 16, epochs: 4}
    fusion: {points: 10}
    fusion_training: {epochs: 20}
  lian:
    sampler: {name: ttest, size: 13, count: 12}
    network: {width: 0.125, pad: true, keep: 6, subjects_at_once: 10}
    augment: {shift: 1}
    training: &faster {<<: *brief, learning_rate: 3e-3}
  zhu: {sampler: {size: 13}, network: {width: 0.125, pad: true}, training: *faster}
  park: {network: {width: 0.25}, training: {<<: *faster, batch_size: 5, epochs: 8}}
  cubic48: {title: "Shen, cubes of 24", sampler: &cubes {size: 24}}
  attention: &longer {sampler: *cubes, training: {epochs: 20}}
  mean: *longer

  # These two adjust and scale the maps themselves.
  linear: {normalise: &plain {smooth_mm: 0, adjust_for: [], standardise: false}}
  recommended:
    title: every small patch against healthy people's
    sampler: whole
    network: normative
    fusion: none
    normalise: *plain
    training: {learning_rate: 0.03, batch_size: 24, epochs: 20}

tables:
  methods:
    title: Each method against a linear model
    arms: [wen-single, wen-multi, wen-roi, qiu, lian, zhu, park, cubic48, attention, mean, recommended]
    reference: linear
  pooling: {title: Attention against a mean, arms: [attention, mean]}
