"""Importing a dataset: from files as people keep them to a store."""

from mixcore.data.importer.pipeline import import_dataset

__all__ = ["import_dataset"]
