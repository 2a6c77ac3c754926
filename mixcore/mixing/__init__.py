"""Mixed-sample augmentation: the Mixer, and one file for each method."""
