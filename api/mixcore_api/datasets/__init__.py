"""Datasets and their imports."""
