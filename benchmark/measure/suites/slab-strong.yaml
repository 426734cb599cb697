# One table of `oasis-slab`, which takes a twelfth of the time of them all. Run it with --data.
extends: oasis-slab
title: The strong arms on a slab of OASIS-1
tables:
  strong: {title: Against the linear control, arms: [recommended, hippocampi, svm], reference: linear}
