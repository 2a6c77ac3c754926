import pytest

from mixcore_api.db.tables import JobRow
from mixcore_api.scheduler.assignments import stored_spec

BOXES = {"task": "detection", "classes": ["cell"], "splits": {"train": 10}}


@pytest.mark.parametrize(
    "field", [{"mix_method": "fmix"}, {"model": "fastnet"}, {"probes": "all"}, {"metric": "auroc"}]
)
def test_what_detection_cannot_use_is_refused_at_submission(api, field):
    worker = api.worker()
    worker.take(api.start_import()).end(result=BOXES)
    response = api.http.post("/v1/jobs", json={"dataset": "digits"} | field)
    assert response.status_code == 422
    assert next(iter(field)) in response.text
    api.submit(mix_method=["mixup", "cutmix"], model="resnet50")


def test_a_job_of_a_release_without_balance_does_not_turn_it_on_midway():
    assert stored_spec(JobRow(spec={"dataset": "d", "devices": 1})).balance is False
    assert stored_spec(JobRow(spec={"dataset": "d", "devices": 1, "balance": None})).balance is None


def test_an_alpha_for_a_method_that_auto_does_not_pick_is_refused_at_submission(api):
    def refusal(method):
        spec = {"dataset": "digits", "alpha": {method: 1}}
        return api.http.post("/v1/jobs", json=spec).json().get("errors")

    assert "Set mix_method" in refusal("mixup")["alpha"]
    api.worker().take(api.start_import()).end(result=BOXES)
    assert "Set mix_method" in refusal("cutmix")["alpha"]
    assert refusal("mixup") is None
