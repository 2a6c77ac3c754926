"""Datasets that need no path."""

import socket
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from mixcore.data.importer.source import Source, from_arrays
from mixcore.errors import DataError

DOWNLOADS = {
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
}
TIMEOUT_SECONDS = 10


def read_builtin(name: str, scratch: Path) -> Source:
    if name == "digits":
        return _digits()
    from torchvision import datasets

    published = getattr(datasets, DOWNLOADS[name])
    # torchvision sets no timeout, so a network that drops packets would hold an import for ever.
    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)
    try:
        with TemporaryDirectory(dir=scratch) as folder:
            train, test = (published(folder, train=part, download=True) for part in (True, False))
    except (OSError, RuntimeError) as error:
        raise DataError(
            f"{name} could not be downloaded ({' '.join(str(error).split())}). Check the worker's "
            "network, or import a copy by its path."
        ) from error
    finally:
        socket.setdefaulttimeout(previous)
    classes = [label.partition(" - ")[0] for label in train.classes]
    flippable = name.startswith("cifar")
    return from_arrays({"train": _arrays(train), "test": _arrays(test)}, classes, flippable)


def _arrays(dataset: Any) -> tuple[Any, Any]:
    return np.asarray(dataset.data), np.asarray(dataset.targets)


def _digits() -> Source:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images * (255 / 16)).round().astype(np.uint8)
    return from_arrays({"train": (images, digits.target)}, [str(digit) for digit in range(10)])
