"""Smaller datasets, drawn from a large one."""

import random
import shutil
from itertools import islice
from pathlib import Path


def sample(source: Path, target: Path, splits: dict[str, int]) -> Path:
    """For each split, so many files from each of the class folders in `source`."""
    for folder in filter(Path.is_dir, source.iterdir()):
        chosen = iter(random.Random(0).sample(sorted(folder.iterdir()), sum(splits.values())))
        for split, count in splits.items():
            (target / split / folder.name).mkdir(parents=True)
            for photo in islice(chosen, count):
                shutil.copy(photo, target / split / folder.name)
    return target
