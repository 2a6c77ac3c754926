import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mixcore.errors import DataError
from support.images import photo, saved

NAMES = {"_type": "ClassLabel", "names": ["tench, Tinca tinca", "dog"]}


def write(path, feature=None, **columns):
    rows = range(len(next(iter(columns.values()))))
    images = [{"bytes": saved(photo(row, (12, 12))), "path": f"{row}.png"} for row in rows]
    info = {"features": {"image": {"_type": "Image"}, next(iter(columns)): feature}}
    metadata = feature and {"huggingface": json.dumps({"info": info})}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": images, **columns}, metadata=metadata), path)
    return path


@pytest.mark.parametrize("pattern", ["data/{}-0000{}-of-00002.parquet", "default/{}/{}.parquet"])
def test_shards_splits_and_class_names(top, load, pattern):
    shards = {"train": [[0, 1], [1]], "validation": [[0]], "test": [[-1, -1]], "extra": [[0]]}
    for split, parts in shards.items():
        for number, labels in enumerate(parts):
            write(top / pattern.format(split, number), NAMES, kind=labels)
    found = load()
    assert (found["task"], found["classes"]) == ("classification", NAMES["names"])
    assert found["splits"] == {"train": 3, "val": 1}
    assert found["report"]["unlabelled_names"][1] == f"{pattern.format('test', 0)}, row 2 (1.png)"
    assert found["report"]["skipped_names"] == [pattern.format("extra", 0)]


@pytest.mark.parametrize(
    ("feature", "labels"),
    [
        ({"_type": "List", "feature": NAMES | {"names": ["a", "b"]}}, [[0, 1], [1], []]),
        (None, [["a", "b"], ["b"], []]),
        (None, ["a|b", "b", None]),
    ],
)
def test_lists_of_labels(top, load, stored, feature, labels):
    assert load(write(top / "test.parquet", feature, labels=labels))["task"] == "multilabel"
    assert [*stored().values()] == [("train", "a", "b"), ("train", "b"), ("train",)]


def test_a_shard_may_spell_out_what_another_numbers(top, load):
    write(top / "train.parquet", NAMES | {"names": ["cat", "dog"]}, label=[0, 1])
    write(top / "test.parquet", label=["dog"])
    assert load()["report"]["counts"]["test"] == {"cat": 0, "dog": 1}


def test_columns_may_be_given(top, load):
    write(top / "all.parquet", fine=[1, 2, 1], coarse=["x", "y", "y"], part=["train"] * 2 + ["dev"])
    with pytest.raises(DataError, match=r"columns\.label"):
        load()
    found = load(file="image", label="coarse", split="part")
    assert (found["classes"], found["splits"]) == (["x", "y"], {"train": 2, "val": 1})


def test_faults_are_named(tmp_path, top, load):
    with pytest.raises(DataError, match="upload, row 2 has the label 5"):
        load(upload := write(tmp_path / "upload", NAMES, label=[0, 5]))
    upload.write_bytes(upload.read_bytes()[:-20])
    with pytest.raises(DataError, match=r"^The upload is damaged") as caught:
        load(upload)
    assert str(tmp_path) not in str(caught.value)
    for version in ("cropped", "full"):
        write(top / version / "train-00000-of-00001.parquet", label=[0, 1])
    with pytest.raises(DataError, match="two versions"):
        load()
