import pytest

from support.images import imported


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    counts = {f"{split}/{name}": n for split, n in (("train", 30), ("test", 3)) for name in "abc"}
    return imported(tmp_path_factory.mktemp("bands"), counts)
