# The first comparison of `ixi` alone, which is about a quarter of its work. `ixi` reuses these fits.
extends: ixi
title: The paper's partition methods on healthy ageing (IXI)
repeats: 3

tables:
  cohort: {kind: cohort, title: The cohort}
  partition: {title: Partition methods, arms: [cubic48, roi64, cuboid, baseline, svm]}
