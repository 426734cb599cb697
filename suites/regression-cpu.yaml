# The regression gate on a CPU: small patches of coarse maps, trained just long enough to learn. See docs/ci.md.
title: Regression gate (CPU)
data: synthetic
synthetic: {positive: 100, negative: 100}
box: {shape: [34, 43, 34], first_voxel_mm: [66, -99, -60], voxel_mm: 4}
split: {test: 0.4}  # so that one changed call moves accuracy little
repeats: 5
training: {learning_rate: 5e-4, batch_size: 10, epochs: 20}
fusion_training: {learning_rate: 3e-4, batch_size: 20, epochs: 10}
arms:
  hippocampi: {sampler: {name: roi, size: 12}}
  slab: {sampler: {name: roi, size: [24, 8, 12], centres_mm: [[0, -21, -15]]}, fusion: none}
