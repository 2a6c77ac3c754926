"""One module for each group of rows. Each yields comparisons, which the harness measures."""
