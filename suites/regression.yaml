# The regression gate on a GPU: the paper's arms at full size, on the synthetic cohort. See docs/ci.md.
extends: paper
title: Regression gate (GPU)
data: synthetic
repeats: 5
max_epochs: 20
tables:
  gate: {kind: comparison, title: Gated arms, arms: [cubic48, roi64, baseline]}
