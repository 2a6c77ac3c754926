import csv
import subprocess
import sys

import pytest

from mixcore.cli.commands.predict import run_predict
from mixcore.errors import DataError


def test_the_csv_holds_no_formula_and_names_what_was_unreadable(
    model_file, photos, tmp_path, monkeypatch, capsys
):
    model_file(classes=["=1+1", "@b", "+c"], task="multilabel")
    (photos / "a/0.png").rename(photos / '=cmd,"x".png')
    (photos / "0.jpg").write_bytes(b"")
    monkeypatch.chdir(tmp_path)
    run_predict(photos, None, None, None, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header[:6] == ["file", "label", "labels", "confidence", "error", "score:=1+1"]
    assert [row[0] for row in rows[:2]] == ["0.jpg", '\'=cmd,"x".png']
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)
    assert rows[0][4] == "the file is empty"
    assert "Predicted 6 of 7 files" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "file"), [("predict photos", "predictions.csv"), ("export", "model.onnx")]
)
def test_an_output_with_a_slash_is_a_folder(model_file, photos, tmp_path, command, file):
    model_file()
    line = [sys.executable, "-m", "mixcore", *command.split(), "-o", "new/"]
    subprocess.run(line, cwd=tmp_path, check=True)
    assert (tmp_path / "new" / file).stat().st_size


def test_a_folder_without_images_is_an_error(model_file, tmp_path):
    with pytest.raises(DataError, match="has no images"):
        run_predict(tmp_path, model_file(), None, None, None)
