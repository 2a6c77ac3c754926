"""Datasets that could pass for something else."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mixcore.errors import DataError
from support.images import write_classes


def labelled(top, header, cell, count=60):
    write_classes(top, {"images": count})
    rows = [f"{index}.png,{cell(index)}" for index in range(count)]
    (top / "labels.csv").write_text("\n".join([header, *rows]))


@pytest.mark.parametrize("name", ["predictions.csv", "sample_sub.csv", "out.csv"])
def test_guesses_beside_the_labels_are_not_taken_for_labels(top, load, name):
    write_classes(top, {"train": 6, "test": 8})
    (top / "train.csv").write_text("\n".join(["id,label", *(f"{i},{i % 2}" for i in range(6))]))
    (top / name).write_text("file,label,confidence,error\ntest/6.png,0,0.9,\ntest/7.png,1,0.8,")
    assert load()["splits"] == {"train": 6}


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"train": 3, "test1": 3}, "nothing tells their classes"),
        ({"a": 2, "b": 2, "set/a": 1, "set/b": 1}, "set holds all the classes again"),
        ({"leaf": 2, "spot/train/a": 1, "spot/val/a": 1}, "spot holds train and val"),
        ({"photos/a": 9, "photos/b": 9, "banner": 1}, "photos holds nearly all the samples"),
    ],
)
def test_folders_that_are_no_classes_are_named(top, load, counts, message):
    write_classes(top, counts)
    with pytest.raises(DataError, match=message):
        load()


def test_a_damaged_workbook_of_labels_is_named(top, load):
    write_classes(top, {"images": 3})
    (top / "labels.xlsx").write_bytes(b"PK")
    with pytest.raises(DataError, match=r"labels\.xlsx is damaged"):
        load()


@pytest.mark.parametrize(
    ("header", "cell", "message"),
    [
        ("id,label", lambda i: "a; blurry" if i == 7 else "ab"[i % 2], "line 9 has 2 labels"),
        ("id,a,b", lambda i: "0,0" if i == 7 else ("0,1", "1,0")[i % 2], "line 9 has 0 labels"),
        ("id,label", lambda i: f'"{"AT"[i % 2]}, {"hs"[i % 3 % 2]}"', "one label or several"),
    ],
)
def test_a_slip_does_not_make_a_dataset_multi_label(top, load, header, cell, message):
    labelled(top, header, cell)
    with pytest.raises(DataError, match=message):
        load()
    assert load(separator=";" if "2" in message else ",")["task"] == "multilabel"


def test_a_flag_gives_the_split_and_other_columns_are_listed(top, load):
    labelled(top, "id,label,is_test,label2", lambda i: f"{i % 2}{'.0' * (i == 0)},{int(i > 49)},x")
    found = load()
    assert found["splits"] == {"train": 50, "test": 10}
    notes = " ".join(found["report"]["notes"])
    assert "not used: 'label2'" in notes
    assert found["classes"] == ["0", "1"]


def test_a_gap_among_shards_is_a_broken_download(top, load):
    files = sorted(write_classes(top.parent / "in", {"a": 2, "b": 2}).glob("*/*"))
    columns = {"image": [f.read_bytes() for f in files], "label": [f.parent.name for f in files]}
    pq.write_table(pa.table(columns), top / "train-00000-of-00003.parquet")
    assert "Only 1 of the 3 shards" in " ".join(load()["report"]["notes"])
    pq.write_table(pa.table(columns), top / "train-00002-of-00003.parquet")
    with pytest.raises(DataError, match="Shard 1 of train"):
        load()
