"""Scoring a finished model on a labelled dataset."""
