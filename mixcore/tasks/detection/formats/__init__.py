"""A reader for each format of boxes, and the checks that their values go through."""
