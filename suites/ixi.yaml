# The paper's 13 arms and a linear SVM on real whole brains. Run it with --data on the IXI cohort's table.
extends: paper
title: The paper's samplers on healthy ageing (IXI)
notes:
  - >-
    This is ageing in healthy people, and not Alzheimer's disease: the positive class is aged 50 or over, and the
    negative class is younger. It is an easy task, on which every arm can come close to an AUC of 100%. So it shows that
    the method works on real whole brains, and says nothing about the paper's accuracies.
  - >-
    The maps are not CAT12's. They are the grey-matter labels of CBICA's DLMUSE segmentations at 2 mm, registered to
    the ICBM152 2009a template and modulated.
  - >-
    Data: IXI, Information eXtraction from Images (EPSRC GR/S21533/02), https://brain-development.org/ixi-dataset/,
    CC BY-SA 3.0. The maps are modified versions of segmentations in CBICA's NiChart project
    (https://github.com/CBICA/NiChart_Project), under CBICA's software licence.

cohort: {positive: old, negative: young}
repeats: 5

arms:
  svm: {title: linear SVM on voxels, sampler: whole, network: svm, fusion: none}

tables:
  cohort: {kind: cohort, title: The cohort}
  partition: {title: Partition methods, arms: [cubic48, roi64, cuboid, baseline, svm]}
  size: {title: Patch size, arms: [cubic24, cubic32, cubic48, cubic64]}
  half:
    title: Half the training set
    arms: [cubic24-half, cubic32-half, cubic48-half, cubic64-half, roi64-half, baseline-half]
    against:
      cubic24-half: cubic24
      cubic32-half: cubic32
      cubic48-half: cubic48
      cubic64-half: cubic64
      roi64-half: roi64
      baseline-half: baseline
