# Which sampler finds atrophy whose place is known? It needs no data. See docs/planted.md.
title: Samplers on planted atrophy
data: synthetic
synthetic: {people: realistic, pattern: hidden, positive: 1000, negative: 1000}
box: {shape: [46, 58, 46], voxel_mm: 3}  # the paper's box, at half its resolution

# Each repeat trains on 200 people, as a real study might. The 1,700 test subjects give the verdict its power.
split: {validation: 0.05, test: 0.85, match: false}
repeats: 10

# The planted loss is smooth, so patches can be averaged to 6 mm. That makes an epoch about four times quicker.
downsample: 2
# A network can stay at chance for 50 epochs before it learns, so none is stopped early. Its best epoch is kept.
training: {learning_rate: 5e-4, epochs: 80, patience: null}
fusion_training: {epochs: 60, patience: 20}

arms:
  roi: {title: 2 cubes on the hippocampi, sampler: &roi {name: roi, size: 16}}
  ttest: {title: 2 most discriminative cubes, sampler: &ttest {name: ttest, size: 16, count: 2}}
  random: {title: 2 random cubes, sampler: &random {name: random, size: 16, count: 2}}
  grid: {title: 12 cubes that cover the box, sampler: &grid {name: grid, size: 24}}

  # The same samplers with the best `normalise` that we found on the pattern `maps`, and far fewer epochs.
  roi-normalised: &normalised
    title: 2 cubes on the hippocampi, normalised
    sampler: *roi
    normalise: {smooth_mm: 12, adjust_for: [age, tiv], standardise: true}
    training: {epochs: 15}
    fusion_training: {epochs: 15, patience: 8}
  ttest-normalised: {<<: *normalised, title: "2 most discriminative cubes, normalised", sampler: *ttest}
  random-normalised: {<<: *normalised, title: "2 random cubes, normalised", sampler: *random}
  grid-normalised: {<<: *normalised, title: "12 cubes that cover the box, normalised", sampler: *grid}

  svm: {title: linear SVM on the whole box, sampler: whole, network: svm, fusion: none}
  linear: {title: linear discriminants on the whole box, sampler: whole, network: linear, fusion: none}
  bag:
    title: one network that takes the worst of 12 cubes
    sampler: *grid
    normalise: {relative: true, smooth_mm: 10, standardise: true}
    network: {name: mil, pooling: max, dropout: 0.3}
    fusion: none
    training: {learning_rate: 2e-3, batch_size: 20, epochs: 60, patience: null, weight_decay: 2}
  recommended:
    title: every small patch against healthy people's
    sampler: whole  # the network finds its own patches in it
    network: normative
    fusion: none
    training: {learning_rate: 0.03, epochs: 20, patience: null}

tables:
  samplers: {title: Each sampler against random cubes, arms: [roi, ttest, grid], reference: random}
  all: {title: Every pair of the samplers and the SVM, arms: [roi, ttest, random, grid, svm]}
  normalised:
    title: Every pair of the normalised samplers and the linear control
    arms: [roi-normalised, ttest-normalised, random-normalised, grid-normalised, linear]
  methods: {title: Methods against the linear control, arms: [recommended, bag, roi, ttest, random, grid, svm], reference: linear}
