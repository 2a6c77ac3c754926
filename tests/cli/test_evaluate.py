import pytest

from mixcore.errors import DataError, ServiceError
from support.images import write_classes


def test_a_job_and_its_file_score_new_data_alike(mixcore, service, tmp_path):
    client = service.client
    old = write_classes(tmp_path / "seen", {"cat": 20, "dog": 20}, seed=11)
    client.upload_dataset("seen", old)
    job = client.wait(client.submit(dataset="seen", epochs=2, model="fastnet", width=0.25).id)
    counts = {f"{split}/{name}": 5 for split in ("train", "val") for name in ("cat", "dog", "fox")}
    new = write_classes(tmp_path / "unseen", counts, seed=12)
    (new / "val" / "cat" / "old.png").write_bytes((old / "cat" / "0.png").read_bytes())

    served = mixcore.json("evaluate", new, "--job", job.id[:8])
    assert (served["split"], served["samples"], served["trained_on"]) == ("val", 15, 1)
    assert served["unknown_classes"] == {"fox": 5} and served["accuracy"] <= 10 / 15
    said = mixcore("evaluate", new, "--model", client.download(job.id, tmp_path)).stdout
    assert "Scored 15 samples, from the val split." in said
    assert f"{served['accuracy_low']:.1%} to {served['accuracy_high']:.1%}" in said
    assert "does not know 'fox'" in said

    assert client.evaluate(job.id, "unseen").accuracy == served["accuracy"]
    [listed] = client.evaluations(job.id)
    assert listed.result.accuracy == served["accuracy"] and listed.result.report is None
    own = client.evaluate(job.id, "seen")
    assert (own.split, own.samples) == ("val", job.result["val_samples"])
    with pytest.raises(DataError, match="no test split"):
        client.evaluate(job.id, "unseen", split="test")
    with pytest.raises(ServiceError, match="Unknown dataset 'unsen'"):
        client.evaluate(job.id, "unsen")
    path = f"/v1/jobs/{job.id}/evaluations/{listed.id}"
    assert service.http.delete(path).status_code == 204
    assert service.http.get(path).status_code == 404
