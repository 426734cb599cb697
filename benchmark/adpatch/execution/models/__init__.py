"""Takes one trained model out of a study, and applies it to new maps."""
