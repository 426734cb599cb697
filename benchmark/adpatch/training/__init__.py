"""Training of Keras models. Only this package and `adpatch.layers` import Keras."""
