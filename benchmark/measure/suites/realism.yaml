# Do eight varied arms rank on synthetic people as they do on real brains? docs/evidence.md has the commands.
extends: planted
title: Eight arms on one planted loss
synthetic: {positive: 300, negative: 300, seed: 7}
seed: 7
split: {validation: 0.045, test: 0.788}  # 100 people to train on and 27 to validate, as IXI's 181 allow
repeats: 3
training: {epochs: 15}
fusion_training: {epochs: 15, patience: 8}

arms:
  grid: {training: {epochs: 40}}
  grid-scaled: {sampler: &grid {name: grid, size: 24}, normalise: {smooth_mm: 12, standardise: true}}
  grid-adjusted: {sampler: *grid, normalise: {smooth_mm: 12, adjust_for: [age, tiv], standardise: true}}
  roi-relative: {sampler: {name: roi, size: 16}, normalise: {relative: true, smooth_mm: 12, standardise: true}}
  svm-adjusted: {sampler: whole, network: svm, fusion: none, normalise: {adjust_for: [age, tiv]}}

tables:
  all: {arms: [svm, svm-adjusted, linear, recommended, grid, grid-scaled, grid-adjusted, roi-relative]}
