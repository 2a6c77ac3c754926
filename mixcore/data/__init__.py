"""Datasets: where they come from, how they are stored, and batches made from them."""
