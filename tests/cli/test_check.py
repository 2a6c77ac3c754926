from support.images import write_classes, write_files


def test_a_check_reports_what_an_import_would_find_and_stores_nothing(alone, tmp_path):
    (tmp_path / "scratch").mkdir()
    alone.env["TMPDIR"] = str(tmp_path / "scratch")
    write_classes(tmp_path / "pets", {"cat": 3, "dog": 2})
    write_files(tmp_path / "pets", {"dog/bad.png": "broken"})
    before = set(tmp_path.rglob("*"))
    said = alone("datasets", "check", "pets").stdout
    assert "2 classes, 5 train. Read as class-folders." in said and "dog/bad.png" in said
    assert set(tmp_path.rglob("*")) == before

    write_files(tmp_path / "pets", {"labels.csv": "cat/0.png,dog"})
    assert "labels.csv may hold labels" in alone("datasets", "check", "pets", status=1).stderr
    found = alone.json("datasets", "check", "pets", "--format", "class-folders")
    assert found["report"]["counts"] == {"train": {"cat": 3, "dog": 2}}
    assert "--encoding" in alone("datasets", "check", "pets", "--encoding", "x", status=2).stderr
