"""Fixtures for tests of the importer."""

import pytest

from mixcore.data.importer import import_dataset
from mixcore.data.store import Store
from mixcore.schemas.dataset import ImportOptions


@pytest.fixture
def top(tmp_path):
    (tmp_path / "roots/set").mkdir(parents=True)
    return tmp_path / "roots/set"


@pytest.fixture
def load(tmp_path, top):
    def load(path=top, **options):
        return import_dataset(
            "set", path, [top.parent], tmp_path / "store", ImportOptions(**options)
        )

    return load


@pytest.fixture
def stored(tmp_path):
    """The last import, as each sample's name with its split and its labels."""

    def stored():
        store = Store(tmp_path / "store")
        classes, labels = store.manifest.classes, store.labels()
        places = [[label] if label.ndim == 0 else label.nonzero()[0] for label in labels]
        return {
            name: (split, *(classes[place] for place in places[row]))
            for split, rows in store.split(0).items()
            for row, name in zip(rows, store.names(rows), strict=True)
        }

    return stored
