"""`mixcore predict` and the scores of a job, with names that a terminal would obey."""

import csv
import io

import pytest

from mixcore import Client
from mixcore.client import client
from support.cluster import TOKEN
from support.images import write_classes

RED = "\x1b[31mred"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_classes(tmp_path_factory.mktemp("colours"), {RED: 8, "green": 8, "blue": 8})
    (folder / "blue/0.png").rename(folder / "blue/\x1b[2J.png")
    (folder / "green/broken.png").write_text("broken")
    return folder


@pytest.fixture(scope="module")
def job(service, folder):
    service.client.upload_dataset("colours", folder)
    return service.client.wait(service.client.submit(dataset="colours", epochs=1).id)


def test_printed_names_are_escaped_and_saved_ones_are_exact(mixcore, job, folder, tmp_path):
    printed = mixcore("predict", folder, "--job", job.id).stdout
    assert r"score:\x1b[31mred" in printed and r"blue/\x1b[2J.png" in printed
    mixcore("predict", folder, "--job", job.id, "-o", "all.csv")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "all.csv").read_text())))
    assert f"score:{RED}" in rows[0] and all((folder / row["file"]).exists() for row in rows)


@pytest.mark.parametrize("source", ["--job", "--model"])
def test_top_ranks_the_likeliest_classes(mixcore, service, job, folder, tmp_path, source):
    model = job.id if source == "--job" else service.client.download(job.id, tmp_path)
    printed = mixcore("predict", folder, source, model, "--top", 2).stdout
    header, *rows = csv.reader(io.StringIO(printed))
    assert header[4:] == ["class_1", "score_1", "class_2", "score_2"] and len(rows) == 25
    for _, label, confidence, error, first, best, second, next_best in rows:
        assert (first, best) == (label, confidence)
        assert error or (first != second and float(best) >= float(next_best))


@pytest.mark.parametrize(("top", "sizes"), [(None, [1, 10, 10, 4]), (1, [1, 24])])
def test_more_scores_mean_fewer_files_a_request(service, job, folder, monkeypatch, top, sizes):
    monkeypatch.setattr(client, "PREDICT_SCORES", 30)
    sent = []
    with Client(service.url, TOKEN) as own:
        own.http.event_hooks["request"] = [lambda it: sent.append(it.read().count(b"filename="))]
        rows = own.predict(job.id, folder, top)
    assert sent == sizes
    assert [len(row.scores) for row in rows if not row.error] == [top or 3] * 24


def test_warnings_are_shown_wherever_the_score_is(mixcore, job):
    assert job.warnings, "Three validation samples are too few to trust"
    warning = f"Warning: {job.warnings[-1]}".replace("\x1b", r"\x1b")
    watched = mixcore("watch", job.id).stdout
    assert warning in watched and warning in mixcore("jobs", job.id).stdout
    assert all(it in watched for it in ("Validation accuracy", "macro F1", "95% interval"))
    listed = mixcore("jobs", "--dataset", "colours")
    assert f"  accuracy {job.result['val_accuracy']:.1%} ({len(job.warnings)} warn" in listed.stdout
    assert f"{job.id}  {warning}" in listed.stderr
