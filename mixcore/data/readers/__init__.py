"""From the ways that people lay out a dataset to a `Source` of labelled files."""
