"""Image classification, with one label for each image or several."""
