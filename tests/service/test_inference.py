"""From a user's files to predictions, through real processes."""

import csv
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

import mixcore
from mixcore.errors import DataError, ServiceError
from support.cluster import TOKEN, Cluster, alive, until
from support.images import picture, write_classes


def hard_picture(label, rng, side):
    """Some show another class, so that agreeing on the accuracy takes more than being right."""
    return picture(label if rng.random() < 0.7 else rng.integers(3), rng, side)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_worker(devices=2)
        cluster.start_api()
        cluster.wait_for_workers()
        yield cluster


@pytest.fixture(scope="module")
def folder(cluster):
    counts = {f"{split}/{name}": 50 for split in ("train", "val") for name in "abc"}
    return write_classes(cluster.folder / "bands", counts, side=16, draw=hard_picture)


@pytest.fixture(scope="module")
def job(cluster, folder):
    cluster.client.upload_dataset("bands", folder)
    job = cluster.client.wait(cluster.client.submit(dataset="bands", epochs=4, image_size=12).id)
    assert job.state == "succeeded", job.error
    return job


def accuracy(rows):
    return np.mean([row.label == row.file.partition("/")[0] for row in rows])


def uploads(cluster):
    return list((cluster.folder / "home/storage").glob("uploads/*"))


def measured_accuracy(job):
    return pytest.approx(job.result["val_accuracy"] + job.result["val_accuracy_optimism"])


def predictors(cluster):
    return [it for it in cluster.processes["api"].children() if alive(it)]


def test_http_the_library_and_onnx_reproduce_the_validation_accuracy(cluster, job, folder):
    client, expected = cluster.client, measured_accuracy(job)
    assert 0.5 < job.result["val_accuracy"] < 1
    assert "model.onnx" in cluster.http.get(f"/v1/jobs/{job.id}/artifacts").json()["on_request"]
    with ThreadPoolExecutor() as pool:
        export = pool.submit(client.download, job.id, cluster.folder, "model.onnx")
        assert accuracy(client.predict(job.id, folder / "val")) == expected
        assert accuracy(mixcore.load(cluster.model(job.id)).predict(folder / "val")) == expected
        assert accuracy(mixcore.load(export.result()).predict(folder / "val")) == expected
    listed = cluster.http.get(f"/v1/jobs/{job.id}/artifacts").json()["items"]
    assert "model.onnx" in [artifact["name"] for artifact in listed]
    matrix = np.array(client.evaluation(job.id).splits["val"].confusion_matrix)
    assert matrix.trace() / matrix.sum() == expected


def test_the_command_writes_a_csv_from_the_newest_job(cluster, job, folder):
    line = [sys.executable, "-m", "mixcore", "predict", folder / "val"]
    done = subprocess.run(line, env=cluster.env, cwd=folder, capture_output=True, text=True)
    assert job.id in done.stderr
    rows = csv.DictReader(done.stdout.splitlines())
    correct = [row["label"] == row["file"][0] for row in rows]
    assert np.mean(correct) == measured_accuracy(job)


def test_a_zip_is_the_same_dataset_as_its_folder(cluster, job, folder):
    archive = shutil.make_archive(cluster.folder / "bands", "zip", folder)
    zipped = cluster.client.upload_dataset("zipped", archive)
    assert zipped.fingerprint == cluster.client.dataset("bands").fingerprint is not None
    sheet = cluster.http.get("/v1/datasets/zipped/contact-sheet")
    assert Image.open(BytesIO(sheet.content)).format == "JPEG"
    with pytest.raises(DataError, match=zipped.id):
        cluster.client.upload_dataset("zipped", __file__)
    until(lambda: not uploads(cluster), "the uploads to go")


def test_predictions_and_previews_answer_while_every_device_trains(cluster, job, folder):
    client, spec = cluster.client, {"dataset": "bands", "mix_method": "mixup", "alpha": 4}
    busy = cluster.reach(client.submit(spec, epochs=100_000, devices=2).id, 2)
    try:
        files = [("files", ("x.png", (folder / "val/a/0.png").read_bytes())), ("files", b"text")]
        good, bad = cluster.http.post(f"/v1/jobs/{job.id}/predict", files=files).json()[
            "predictions"
        ]
        assert (good["file"], list(good["scores"])) == ("x.png", [*"abc"])
        assert "not an image" in bad["error"]
        preview = client.preview(spec, step=1)
        assert any(len(weights) == 2 for weights in preview.weights)
        assert cluster.http.post("/v1/preview?step=1", json=spec).content == preview.png()
        with pytest.raises(ServiceError, match="its state is running"):
            client.predict(busy.id, b"image")
    finally:
        client.delete(busy.id)


def test_a_preview_imports_a_built_in_dataset_and_refuses_a_bad_spec(cluster):
    assert cluster.http.post("/v1/preview", json={"dataset": "digits"}).content[1:4] == b"PNG"
    with pytest.raises(ServiceError, match="one image size only") as refusal:
        cluster.client.preview(dataset="digits", model="test_vit", image_size=32, start_size=16)
    assert refusal.value.status == 422


def test_a_deleted_job_no_longer_predicts(cluster, job, folder):
    client, image = cluster.client, folder / "val/a/0.png"
    id = client.wait(client.submit(dataset="bands", epochs=1).id).id
    assert client.predict(id, image)[0].label
    client.delete(id)
    with pytest.raises(ServiceError, match="There is no job"):
        client.predict(id, image)


def test_a_missing_file_is_the_servers_fault_and_its_path_stays_in_the_log(cluster, folder):
    client, http = cluster.client, cluster.http
    dataset = client.upload_dataset("lost", folder)
    id = client.wait(client.submit(dataset="lost", epochs=1).id).id
    (model := cluster.attempt(id) / "artifacts/model.safetensors").unlink()
    answers = [
        http.post(f"/v1/jobs/{id}/predict", files={"files": b"image"}),
        http.get(f"/v1/jobs/{id}/artifacts/model.safetensors"),
        http.get(f"/v1/jobs/{id}/artifacts/model.onnx"),
        http.post("/v1/preview", json={"dataset": "lost", "init_from": id}),
    ]
    shutil.rmtree(cluster.attempt(dataset.id))
    answers.append(http.post("/v1/preview", json={"dataset": "lost"}))
    for answer in answers:
        assert (answer.status_code, "missing or damaged" in answer.text) == (500, True), answer.text
        assert str(cluster.folder) not in answer.text
    assert str(model) in cluster.log("api")


def test_a_request_without_files_is_told_how_to_send_them(cluster, job):
    for request in ({}, {"content": b"image"}, {"data": {"files": "a.jpg"}}):
        response = cluster.http.post(f"/v1/jobs/{job.id}/predict", **request)
        assert "curl -F files=@" in response.json()["detail"]


def test_top_keeps_the_likeliest_classes_of_each_file_in_order(cluster, job, folder):
    images = sorted(folder.glob("val/*/*"))[::3]
    files = [("files", (f"é{at}.png", image.read_bytes())) for at, image in enumerate(images)]
    answer = cluster.http.post(f"/v1/jobs/{job.id}/predict?top=2", files=files).json()
    expected = mixcore.load(cluster.model(job.id)).predict(images, top=2)
    for at, (row, local) in enumerate(zip(answer["predictions"], expected, strict=True)):
        assert (row["file"], list(row["scores"])) == (f"é{at}.png", list(local.scores))
        assert row["scores"] == pytest.approx(local.scores, abs=1e-4)


def test_a_form_that_is_broken_or_has_too_much_is_refused_and_leaves_nothing(cluster, job):
    post = partial(cluster.http.post, f"/v1/jobs/{job.id}/predict")
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    part = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\nimage\r\n'
    refusals = [
        (post(content=b"--b\r\nno header\r\n", headers=headers), 400, "not a valid multipart"),
        (post(content=part * 2, headers=headers), 400, "before its last boundary"),
        (post(files=[("files", b"image")] * 1001), 400, "at most 1,000"),
        (post(files={"files": b"image"}, data={"top": "1"}), 422, "takes nothing else"),
    ]
    for response, status, advice in refusals:
        assert (response.status_code, advice in response.text) == (status, True), response.text
    until(lambda: not list(cluster.folder.glob("home/scratch/*")), "the requests to be deleted")


def begin_upload(cluster):
    connection = socket.create_connection((cluster.http.base_url.host, cluster.http.base_url.port))
    head = f"Host: api\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 9000000\r\n\r\n"
    connection.sendall(f"PUT /v1/datasets/half HTTP/1.1\r\n{head}half".encode())
    until(lambda: uploads(cluster), "the upload to begin")
    return connection


def test_a_dropped_upload_leaves_nothing(cluster):
    begin_upload(cluster).close()
    until(lambda: not uploads(cluster), "the upload to go", timeout=10)
    assert cluster.http.get("/v1/datasets/half").status_code == 404
    assert "Traceback" not in cluster.log("api")


def test_the_predictor_comes_back_and_a_killed_api_leaves_nothing(cluster, job, folder):
    cluster.kill(*predictors(cluster))
    assert cluster.client.predict(job.id, folder / "val/a/0.png")[0].label
    helpers = predictors(cluster)
    with begin_upload(cluster):
        cluster.kill(cluster.processes["api"])
    until(lambda: not any(map(alive, helpers)), "the predictor to end", timeout=10)
    cluster.start_api()
    assert not uploads(cluster)
