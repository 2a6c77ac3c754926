"""Readers for the ways that datasets are laid out. Each gives a `Source` of labelled files."""
