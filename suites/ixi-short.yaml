# Three arms of `ixi` and its SVM, which two cores can finish within an hour. `ixi` reuses these fits.
extends: ixi
title: Cubes, hippocampi and the whole box on healthy ageing (IXI)
repeats: 3

tables:
  cohort: {kind: cohort, title: The cohort}
  partition: {title: Partition methods, arms: [cubic48, roi64, baseline, svm]}
