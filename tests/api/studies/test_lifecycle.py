import csv
import io
import re
import threading
from contextlib import contextmanager
from xml.etree import ElementTree

import numpy as np
import pytest
from sqlalchemy import delete, select
from sqlalchemy.orm import object_session

from mixcore.cli.display.studies import say_study
from mixcore.runtime.storage import ARTIFACTS, SAMPLE_SCORES_FILE
from mixcore.schemas.evaluation import SampleScores, SplitSampleScores
from mixcore.schemas.messages import RELEASE
from mixcore.schemas.study import Study
from mixcore_api import limits
from mixcore_api.db.tables import RunRow, StudyRow
from mixcore_api.jobs import outputs
from mixcore_api.studies import analysis_loop, lifecycle
from mixcore_api.studies.analysis_loop import analyse_changed
from mixcore_api.studies.statistics import Difference

MIXUP, CUTMIX = {"mix_method": "mixup"}, {"mix_method": "cutmix"}
SCORES = {"none": 0.7, "mixup": 0.8, "cutmix": 0.6, "cutout": 0.7}


def post(api, path="", key=None, base=(), **body):
    body = {"base": {"dataset": "digits", **dict(base)}, "seeds": 2} | body
    headers = {"Idempotency-Key": key} if key else {}
    return api.http.post(f"/v1/studies{path}", json=body, headers=headers)


def start(api, *arms, **body):
    response = post(api, arms=arms, **body)
    assert response.status_code == 201, response.text
    return response.json()["id"]


def get(api, id, part=""):
    api.dispatch()
    analyse_changed(api.service.database)
    return api.http.get(f"/v1/studies/{id}{part}").json()


def jobs_of(study):
    return [job for arm in study["arms"] for job in arm["jobs"]]


def verdicts(study):
    return [arm["verdict"] for arm in study["arms"]]


def finish(
    run, samples=2000, score="accuracy", val=SCORES, test=SCORES, classes=("a", "b"), step=0
):
    """End a job as the trainer would, with the scores of its method, or its method and rate."""
    method, lr = run.work["spec"]["mix_method"], run.work["spec"]["lr"]
    tables = {"val": val} | ({"test": test} if test else {})
    values = {name: it.get((method, lr)) or it[method] for name, it in tables.items()}
    splits = {
        name: SplitSampleScores(
            samples=samples,
            parts=(np.arange(samples) < round(value * samples)).astype(float),
            classes=[value, 1 - value],
        )
        for name, value in values.items()
    }
    (run.folder / ARTIFACTS).mkdir()
    sample_scores = SampleScores(score=score, classes=classes, splits=splits)
    (run.folder / ARTIFACTS / SAMPLE_SCORES_FILE).write_text(sample_scores.model_dump_json())
    run.start(step, epochs=2, precision="fp32")
    rows = [{f"val_{score}": values["val"] * epoch / 2} for epoch in (1, 2)]
    run.send(*({"kind": "epoch", "step": 1, "row": row} for row in rows))
    result = {f"{name}_{score}": value for name, value in values.items()}
    run.end(result=result | {"fgsm_accuracy": values["val"] / 2, "steps": 9})


def work(api, worker, jobs=1000, fails=lambda spec: False, **outcome):
    """Run what is given to the worker, oldest first."""
    for _ in range(jobs):
        api.dispatch()
        if not (running := api.http.get("/v1/jobs?state=running").json()["items"]):
            return
        run = worker.take(running[-1]["id"], running[-1]["attempt"])
        if fails(run.work["spec"]):
            run.end("failed", error="The training loss became NaN.")
        else:
            finish(run, **outcome)


def finish_import(api, task, samples=100):
    contents = {"task": task, "classes": ["a"], "splits": {"train": samples}, "fingerprint": "f00d"}
    worker = api.worker()
    worker.take(api.http.get("/v1/datasets/digits").json()["id"]).end(result=contents)
    return worker


def planned(api, **body):
    response = post(api, "/estimate", **body)
    assert response.status_code == 200, response.text
    return [arm["settings"] for arm in response.json()["arms"]]


def test_a_study_judges_each_arm_and_confirms_the_winner(api, worker):
    id = start(api, MIXUP, CUTMIX, {"mix_method": "cutout"}, base={"epochs": 2})
    work(api, worker)
    study = get(api, id, "?wait=10")
    assert study["state"] == "succeeded"
    assert verdicts(study) == ["baseline", "helps", "hurts", "no_difference"]
    mixup = study["arms"][1]
    assert (mixup["mean"], mixup["delta"]) == pytest.approx((0.8, 0.1))
    assert 0.07 < mixup["interval"][0] < 0.1 < mixup["interval"][1] < 0.13
    assert mixup["measures"] == {"fgsm_accuracy": pytest.approx({"mean": 0.4, "delta": 0.05})}
    assert (study["winner"]["arm"], study["winner"]["test"]) == (1, "confirmed")
    assert study["summary"].startswith("Training with mixup raised validation accuracy by 10.0")
    assert study["next_spec"] == {"dataset": "digits", "epochs": 2} | MIXUP
    api.submit(**study["next_spec"])


@pytest.mark.parametrize(
    ("test", "outcome", "method"),
    [(0.7, "unconfirmed", "mixup"), (0.6, "contradicted", "none"), (None, "untested", "mixup")],
)
def test_the_test_data_may_not_bear_the_winner_out(api, worker, test, outcome, method):
    id = start(api, MIXUP)
    work(api, worker, score="map", test=test and SCORES | {"mixup": test})
    study = get(api, id)
    assert (study["winner"]["test"], study["next_spec"]["mix_method"]) == (outcome, method)
    assert "validation mAP" in study["summary"]


def two_rates(api, worker, unmixed, mixed, mixed_on_test=None, **options):
    """mixup at the base's rate, where it changes nothing, and at another, with these scores."""
    id = start(api, base={"lr": 0.0003}, grid={"mix_method": ["mixup"], "lr": [0.0003, 0.003]})
    val = {"none": 0.7, "mixup": 0.7, ("none", 0.003): unmixed, ("mixup", 0.003): mixed}
    work(api, worker, val=val, test=val | {("mixup", 0.003): mixed_on_test or mixed}, **options)
    return get(api, id)


def test_a_gain_from_another_setting_is_reported_as_that_settings(api, worker, capsys):
    study, control = two_rates(api, worker, unmixed=0.8, mixed=0.775), "no mixing (lr 0.003)"
    assert [(arm["label"], arm["control"], arm["verdict"]) for arm in study["arms"]] == [
        ("no mixing", None, "baseline"),
        ("mixup (lr 0.0003)", 0, "no_difference"),
        ("mixup (lr 0.003)", 3, "hurts"),
        (control, 0, "helps"),
    ]
    mixup = study["arms"][2]
    assert (mixup["delta"], mixup["baseline_delta"]) == pytest.approx((-0.025, 0.075))
    assert mixup["measures"]["fgsm_accuracy"]["delta"] == pytest.approx(-0.0125)
    assert (study["winner"]["label"], study["winner"]["test"]) == (control, "confirmed")
    assert study["summary"].startswith("Training with lr 0.003 and no mixing raised")
    assert "not from mixing: against that, mixup (lr 0.003) changed" in study["summary"]
    assert (study["next_spec"]["mix_method"], study["next_spec"]["lr"]) == ("none", 0.003)

    page, table = (
        api.http.get(f"/v1/studies/{study['id']}/report.{it}").text for it in ("html", "csv")
    )
    assert f"against {control}" in page and "from no mixing" not in page
    assert list(csv.DictReader(io.StringIO(table)))[2]["control"] == control
    say_study(Study(**study))
    row = re.split(" {2,}", capsys.readouterr().out.splitlines()[3])
    assert row[:4] == ["mixup (lr 0.003)", "77.5%", control, "-2.5"]


def test_mixing_is_credited_only_with_what_it_adds_to_its_control(api, worker):
    study = two_rates(api, worker, unmixed=0.8, mixed=0.85)
    assert (study["winner"]["arm"], study["winner"]["test_delta"]) == (2, pytest.approx(0.05))
    assert "by 5.0 points over no mixing (lr 0.003)" in study["summary"]
    assert "By itself, lr 0.003 changed the score by +10.0 points (helps)." in study["summary"]
    assert (study["next_spec"]["mix_method"], study["next_spec"]["lr"]) == ("mixup", 0.003)


@pytest.mark.parametrize(("mixed", "lr"), [(0.6, 0.0003), (0.8, 0.003)])
def test_mixing_that_helps_a_poor_setting_wins_only_above_the_baseline(api, worker, mixed, lr):
    study = two_rates(api, worker, unmixed=0.5, mixed=mixed)
    assert verdicts(study)[2:] == ["helps", "hurts"]
    assert study["next_spec"]["lr"] == lr
    assert ("not shown to beat the baseline" in study["summary"]) == (study["winner"] is None)


def test_contradicted_mixing_leaves_the_gain_of_its_control(api, worker):
    study = two_rates(api, worker, unmixed=0.8, mixed=0.85, mixed_on_test=0.75)
    assert "so train with lr 0.003 and no mixing" in study["summary"]
    assert (study["next_spec"]["mix_method"], study["next_spec"]["lr"]) == ("none", 0.003)


def test_a_control_that_was_asked_for_is_not_added_again(api):
    arms = [{"lr": 0.1, "name": "mine"}, MIXUP | {"lr": 0.1}, CUTMIX | {"lr": 0.1}, MIXUP]
    found = post(api, "/estimate", arms=arms).json()["arms"]
    assert [arm["control"] for arm in found] == [None, 0, 1, 1, 0]


def test_the_error_rate_is_shared_by_every_comparison_that_is_made(api, worker):
    mixup = two_rates(api, worker, unmixed=0.8, mixed=0.85)["arms"][2]
    gains = np.tile(np.arange(2000) < 100, (2, 1)).astype(float)
    assert mixup["interval"] == pytest.approx(Difference.of(gains, 2000).interval(4))


def test_the_warnings_of_runs_are_shown_with_their_scores(api, worker, capsys):
    few, guessing = "Too few samples to trust.", "No better than the commonest class."
    id = start(api, MIXUP)
    for job in sorted(jobs_of(get(api, id)), key=lambda job: api.job(job)["created_at"]):
        run = worker.take(job)
        poor = (run.work["spec"]["mix_method"], run.work["spec"]["seed"]) == ("mixup", 1)
        run.send({"kind": "warned", "warnings": [few, guessing] if poor else [few]})
        finish(run)
    study = get(api, id)
    assert [run["warnings"] for run in study["arms"][1]["runs"]] == [[few], [few, guessing]]
    assert [it["runs"] for it in study["warnings"]] == ["every run", "mixup, seed 1"]
    say_study(Study(**study))
    assert f"Warning for mixup, seed 1: {guessing}" in capsys.readouterr().out
    for name in ("report.html", "report.csv"):
        assert guessing in api.http.get(f"/v1/studies/{id}/{name}").text


def test_forty_photos_settle_nothing(api, worker):
    id = start(api, {"mix_method": "cutout"})
    work(api, worker, samples=40)
    study = get(api, id)
    assert verdicts(study) == ["baseline", "inconclusive"]
    assert study["arms"][1]["val_samples_needed"] == 600
    assert "600 validation samples" in study["summary"]


def test_one_seed_gives_a_difference_and_no_verdict(api, worker):
    id = start(api, MIXUP, seeds=1)
    work(api, worker)
    arm = get(api, id)["arms"][1]
    assert (arm["delta"], arm["interval"]) == (pytest.approx(0.1), None)
    assert "two paired seeds" in arm["advice"]


def test_jobs_are_paired_and_queued_seed_by_seed(api, worker):
    id = start(api, MIXUP, base={"seed": 7, "tags": ["t"]})
    specs = [job["spec"] for job in api.http.get(f"/v1/jobs?tag=study:{id}").json()["items"]][::-1]
    order = [(spec["seed"], spec["mix_method"]) for spec in specs]
    assert order == [(7, "none"), (7, "mixup"), (8, "none"), (8, "mixup")]
    assert {(it["keep"], it["test_fraction"], it["devices"]) for it in specs} == {("last", 0.1, 1)}


def test_partial_results_have_no_verdict_and_survive_a_restart(api, worker):
    id = start(api, MIXUP, seeds=3)
    work(api, worker, jobs=4)
    api.stop()
    api.start()
    study = get(api, id)
    assert (study["state"], study["arms"][1]["pairs"]) == ("running", 2)
    assert study["arms"][1]["interval"][0] > 0
    assert verdicts(study) == ["baseline", "inconclusive"]
    work(api, worker)
    assert verdicts(get(api, id)) == ["baseline", "helps"]


def test_an_arm_does_not_win_on_its_survivors(api, worker):
    id = start(api, MIXUP, CUTMIX, seeds=4)
    work(api, worker, fails=lambda spec: spec["seed"] == 1 and spec["mix_method"] != "none")
    study = get(api, id)
    assert verdicts(study) == ["baseline", "inconclusive", "hurts"]
    mixup = study["arms"][1]
    assert (mixup["failed"], mixup["pairs"], study["winner"]) == (1, 3, None)
    assert "NaN" in mixup["runs"][1]["error"]
    assert "1 of its 4 runs did not finish" in mixup["advice"]


def test_the_baseline_does_not_win_on_its_survivors_either(api, worker):
    id = start(api, MIXUP, CUTMIX, seeds=3)
    work(api, worker, fails=lambda spec: (spec["seed"], spec["mix_method"]) == (0, "none"))
    assert verdicts(get(api, id)) == ["baseline", "helps", "inconclusive"]


def test_a_study_with_no_pair_fails_with_the_cause(api, worker):
    id = start(api, MIXUP, seeds=1)
    work(api, worker, jobs=1, fails=lambda spec: True)
    worker.take(get(api, id)["arms"][1]["jobs"][0]).end()
    study = get(api, id)
    assert (study["state"], study["next_spec"]) == ("failed", None)
    assert "NaN" in study["error"]
    assert SAMPLE_SCORES_FILE in study["arms"][1]["runs"][0]["error"]


def test_duplicates_collapse_and_the_baseline_is_always_there(api):
    api.start_import()
    finish_import(api, "classification")
    grid = {"mix_method": ["none", "mixup", "cutout"], "alpha": [0, 0.2, 1]}
    assert planned(api, arms=[MIXUP, CUTMIX | {"prob": 0}], grid=grid) == [
        {"mix_method": "none"},
        MIXUP,
        MIXUP | {"alpha": 1},
        {"mix_method": "cutout"},
    ]


def test_an_estimate_imports_nothing(api):
    assert planned(api, arms=[MIXUP])
    assert api.http.get("/v1/datasets").json()["items"] == []


@pytest.mark.parametrize(("task", "other"), [("classification", 1.5), ("detection", 0.2)])
def test_arms_are_the_same_only_by_the_defaults_of_their_task(api, task, other):
    id = start(api, MIXUP, MIXUP | {"alpha": 0.2}, MIXUP | {"alpha": 1.5})
    finish_import(api, task)
    assert [it["settings"] for it in get(api, id)["arms"][1:]] == [MIXUP, MIXUP | {"alpha": other}]


@pytest.mark.parametrize(("alpha", "reused"), [(0.2, 0), (1.5, 1)])
def test_a_detector_is_reused_only_for_the_alpha_that_trained_it(api, alpha, reused):
    api.start_import()
    worker = finish_import(api, "detection")
    api.submit(**MIXUP, keep="last", test_fraction=0.1)
    work(api, worker)
    estimate = post(api, "/estimate", arms=[MIXUP | {"alpha": alpha}]).json()["estimate"]
    assert estimate["reused"] == reused


def test_a_job_submitted_during_the_import_is_reused_after_it(api):
    own = api.submit(**MIXUP, keep="last", test_fraction=0.1)
    work(api, finish_import(api, "detection"))
    assert own in jobs_of(get(api, start(api, MIXUP)))


def test_an_arm_mixes_only_if_it_or_the_base_says_so(api):
    dropout, strong = {"dropout": 0.2}, MIXUP | {"alpha": 4}
    assert planned(api, arms=[dropout, {"alpha": 2}])[1:] == [
        {"mix_method": "none"} | dropout,
        CUTMIX | {"alpha": 2},
    ]
    found = planned(api, base=strong, arms=[dropout, CUTMIX])[1:]
    assert found == [strong | dropout, CUTMIX, {"mix_method": "none"} | dropout]
    assert planned(api, base=strong)[1:] == [strong]


@pytest.mark.parametrize(
    ("body", "field", "words"),
    [
        ({"arms": [MIXUP, {"prob": 2}]}, "arms.1.prob", 'In the arm {"prob": 2}: Must be less'),
        ({"arms": [{"alfa": 1}]}, "arms.0", "Unknown field 'alfa'"),
        ({"arms": [MIXUP | {"seed": 3}]}, "arms.0.seed", "must share seed"),
        ({"arms": [{"init_from": "0" * 16}]}, "arms.0.init_from", "does not exist"),
        ({"arms": [{"alpha": 0}]}, "arms", "Every arm is the unmixed baseline"),
        ({"grid": {"mix_method": ["mixup", "mixpu"]}}, "grid.mix_method", "Did you mean"),
        ({"grid": {"alpha": list(range(1, 11))}, "seeds": 50}, "seeds", "550 jobs"),
        ({"grid": {"alpha": [1], "lr": [1, 2, 3, 4, 5]}, "seeds": 50}, "seeds", "550 jobs"),
        ({"grid": {"alpha": [1] * 99, "prob": [1] * 99}}, "grid", "over 500"),
        ({"arms": [MIXUP | {"time_limit": 30}]}, "arms.0.time_limit", "machine's load"),
        ({"arms": [{"metric": "auroc"}]}, "arms.0.metric", "must share metric"),
        ({"arms": [{"balance": True}]}, "arms.0.balance", "Set metric in `base`"),
        ({"base": {"metric": "loss"}}, "base.metric", "Choose another"),
        ({"base": {"keep": "best"}}, "base.keep", "last epoch"),
        ({"base": {"val_fraction": 0}}, "base.val_fraction", "validation data"),
        ({"epochs": 3}, "", "inside `base`"),
    ],
)
def test_a_wrong_study_is_refused_whole(api, worker, body, field, words):
    response = post(api, **body)
    assert response.status_code == 422
    assert words in response.json()["errors"][field]
    assert api.http.get("/v1/jobs").json()["items"] == []


def test_a_study_that_the_queue_cannot_hold_is_refused_whole(api, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_JOBS", 3)
    assert post(api, arms=[MIXUP]).status_code == 429
    assert api.http.get("/v1/studies").json()["items"] == []


def test_a_key_gives_the_same_study_and_the_list_pages(api):
    first, other = start(api, MIXUP, key="k"), start(api, CUTMIX)
    assert start(api, MIXUP, key="k") == first
    assert post(api, key="k", arms=[CUTMIX]).status_code == 422
    page = api.http.get("/v1/studies?limit=1").json()
    rest = api.http.get(f"/v1/studies?cursor={page['next']}").json()
    assert [it["id"] for it in page["items"] + rest["items"]] == [other, first]


@pytest.mark.parametrize(
    ("task", "samples", "methods"),
    [
        ("classification", 100, "none cutmix mixup"),
        ("classification", 50_000, "none cutmix mixup mixup cutout"),
        ("detection", 50_000, "none mixup cutmix"),
    ],
)
def test_with_only_a_dataset_the_arms_wait_for_the_import(api, task, samples, methods):
    study = api.http.post("/v1/studies", json={"dataset": "digits"}).json()
    assert (study["arms"], study["state"]) == ([], "queued")
    assert "being imported" in study["waiting_for"]
    assert api.http.get(f"/v1/studies/{study['id']}/report.html").status_code == 200
    finish_import(api, task, samples)
    arms = get(api, study["id"])["arms"]
    assert [arm["settings"]["mix_method"] for arm in arms] == methods.split()
    assert {len(arm["jobs"]) for arm in arms} == {5}


def test_an_arm_with_only_an_alpha_gets_the_method_of_its_task(api):
    id = start(api, {"alpha": 2})
    finish_import(api, "speech")
    assert get(api, id)["arms"][1]["settings"] == MIXUP | {"alpha": 2}


@pytest.mark.parametrize("arms", [(), (MIXUP,)])
def test_a_failed_import_fails_the_study(api, arms):
    id = start(api, *arms)
    importing = api.http.get("/v1/datasets/digits").json()["id"]
    api.worker().take(importing).end("failed", error="No images.")
    study = get(api, id)
    assert study["state"] == "failed"
    assert "No images." in study["error"]


def test_identical_finished_jobs_are_reused_across_imports(api):
    api.start_import()
    worker = finish_import(api, "classification")
    own = api.submit(**MIXUP, alpha=0.2, keep="last", test_fraction=0.1, name="mine", priority=3)
    unlike = api.submit(**MIXUP, test_fraction=0.1, seed=1)
    work(api, worker)
    api.start_import()
    finish_import(api, "classification")
    assert post(api, "/estimate", arms=[MIXUP]).json()["estimate"]["reused"] == 1
    study = get(api, start(api, MIXUP))
    assert [run["reused"] for run in study["arms"][1]["runs"]] == [True, False]
    assert own in jobs_of(study) and unlike not in jobs_of(study)
    work(api, worker)
    again = get(api, start(api, MIXUP))
    assert (again["state"], jobs_of(again)) == ("succeeded", jobs_of(study))
    for id in (study["id"], again["id"]):
        assert api.http.delete(f"/v1/studies/{id}").status_code == 204
    assert {job["id"] for job in api.http.get("/v1/jobs").json()["items"]} == {own, unlike}


@pytest.mark.parametrize("ending", [("POST", "/cancel"), ("DELETE", "")])
def test_ending_a_study_spares_the_jobs_that_another_shares(api, worker, ending):
    first, second = get(api, start(api, MIXUP)), get(api, start(api, CUTMIX))
    assert first["arms"][0]["jobs"] == second["arms"][0]["jobs"]
    assert api.http.request(ending[0], f"/v1/studies/{first['id']}{ending[1]}").is_success
    assert {api.job(id).get("state") for id in first["arms"][1]["jobs"]} <= {"cancelled", None}
    work(api, worker)
    assert verdicts(get(api, second["id"])) == ["baseline", "hurts"]


def test_posting_a_study_again_takes_up_its_paused_runs(api, worker):
    first = api.http.get(f"/v1/studies/{start(api, MIXUP)}").json()
    for job in jobs_of(first):
        api.http.post(f"/v1/jobs/{job}/pause")
    second = start(api, MIXUP)
    assert jobs_of(get(api, second)) == jobs_of(first)
    work(api, worker)
    assert get(api, second)["state"] == get(api, first["id"])["state"] == "succeeded"


def test_the_next_job_has_no_label_noise(api, worker):
    id = start(api, MIXUP, base={"label_noise": 0.2})
    work(api, worker)
    assert "label_noise" not in get(api, id)["next_spec"]


def test_an_arm_with_no_epoch_left_to_mix_in_is_pointed_out(api, worker):
    id = start(api, MIXUP | {"mix_off_epochs": 2})
    work(api, worker)
    assert "no epoch was left to mix in" in " ".join(get(api, id)["notes"])


def test_a_cancelled_study_judges_the_seeds_that_finished(api, worker):
    id = start(api, MIXUP, seeds=5)
    work(api, worker, jobs=5)
    study = api.http.post(f"/v1/studies/{id}/cancel").json()
    assert (study["state"], study["arms"][1]["pairs"]) == ("cancelled", 2)
    assert "before the study was cancelled" in study["summary"]
    assert api.http.post(f"/v1/studies/{id}/cancel").status_code == 409


def test_a_verdict_outlives_the_jobs_and_the_dataset(api, worker):
    id = start(api, MIXUP)
    work(api, worker)
    before = get(api, id, "/report")
    for path in (*(f"jobs/{job}" for job in jobs_of(before)), "datasets/digits"):
        assert api.http.delete(f"/v1/{path}").status_code == 204
    assert get(api, id, "/report") == before


def test_a_job_deleted_before_it_ends_is_shown_as_lost(api, worker):
    id = start(api, MIXUP, seeds=3)
    api.http.delete(f"/v1/jobs/{get(api, id)['arms'][1]['jobs'][2]}")
    work(api, worker)
    arm = get(api, id)["arms"][1]
    assert arm["verdict"] == "inconclusive"
    assert "deleted" in arm["runs"][2]["error"]


@contextmanager
def earlier_release(api):
    """The service is another release within the block, and is then upgraded."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (
            "jobs.run_key",
            "scheduler.attempts",
            "studies.runs",
            "studies.analysis_loop",
        ):
            patch.setattr(f"mixcore_api.{module}.RELEASE", "0.0.1")
        yield
        api.stop()
    api.start()


@contextmanager
def stored(api, id):
    with api.service.database.write() as tx:
        yield tx.scalar(select(StudyRow).where(StudyRow.id == id))


def test_runs_of_an_earlier_release_are_run_again(api, worker):
    with earlier_release(api):
        id = start(api, MIXUP, seeds=3)
        work(api, worker, jobs=2, val={"none": 0.9, "mixup": 0.1})
        baseline, mixup = (arm["jobs"] for arm in get(api, id)["arms"])
        straddling = worker.take(baseline[1])
        straddling.start()
    finish(straddling, step=5)
    for _ in range(2):
        get(api, id)
        work(api, worker)
    study = get(api, id)
    assert (study["state"], study["release"]) == ("succeeded", RELEASE)
    assert [arm["mean"] for arm in study["arms"]] == pytest.approx([0.7, 0.8])
    assert {*baseline, *mixup} - {*jobs_of(study)} == {baseline[0], mixup[0], baseline[1]}
    api.http.delete(f"/v1/studies/{id}")
    assert api.http.get("/v1/jobs").json()["items"] == []


def test_a_repeat_waits_for_room_in_the_queue(api, worker, monkeypatch):
    with earlier_release(api):
        id = start(api, MIXUP)
        work(api, worker, jobs=3)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "QUEUED_JOBS", 0)
        work(api, worker)
        study = get(api, id)
        assert study["state"] == "running" and "room in the queue" in study["waiting_for"]
        assert api.http.get(f"/v1/studies/{id}/report.html").status_code == 200
    work(api, worker)
    assert verdicts(get(api, id)) == ["baseline", "helps"]


def test_a_cancelled_study_does_not_compare_across_releases(api, worker):
    with earlier_release(api):
        id = start(api, MIXUP)
        work(api, worker, jobs=1)
        get(api, id)
    study = api.http.post(f"/v1/studies/{id}/cancel").json()
    run = study["arms"][0]["runs"][0]
    assert run["score"] is None and "Another release" in run["error"]


def test_a_study_stored_without_controls_opens_and_says_so(api, worker):
    id = two_rates(api, worker, unmixed=0.8, mixed=0.85)["id"]
    with stored(api, id) as study:
        study.arms = [{it: arm[it] for it in ("label", "settings")} for arm in study.arms]
        study.conclusion = {it: study.conclusion[it] for it in ("summary", "next_spec", "notes")}
    study = get(api, id)
    assert [arm["control"] for arm in study["arms"]] == [None, 0, 0, 0]
    assert "compared mixup (lr 0.003) with the baseline alone" in study["notes"][0]
    assert api.http.get(f"/v1/studies/{id}/report.html").status_code == 200


def test_an_unfinished_study_stored_without_controls_gets_them(api, worker):
    id = start(api, MIXUP | {"lr": 0.1})
    with stored(api, id) as study:
        study.arms = [{it: arm[it] for it in ("label", "settings")} for arm in study.arms[:2]]
        object_session(study).execute(delete(RunRow).where(RunRow.arm == 2))
    work(api, worker)
    study = get(api, id)
    assert [(arm["control"], arm["pairs"]) for arm in study["arms"]] == [(None, 0), (2, 2), (0, 2)]


def test_an_error_in_one_study_fails_it_alone_and_stops_no_scheduling(api, monkeypatch):
    broken, sound = start(api, name="broken"), start(api)
    queue = lifecycle._queue

    def queue_and_break(tx, study, *rest):
        queue(tx, study, *rest)
        if study.id == broken:
            raise KeyError("boom")

    monkeypatch.setattr(lifecycle, "_queue", queue_and_break)
    finish_import(api, "classification")
    study = get(api, broken)
    assert (study["state"], study["arms"]) == ("failed", []) and "boom" in study["error"]
    assert api.http.get(f"/v1/jobs?tag=study:{broken}").json()["items"] == []
    assert api.state(jobs_of(get(api, sound))[0]) == "running"


def test_a_study_that_cannot_be_analysed_fails_and_stops_its_jobs(api, worker):
    broken, sound = start(api, MIXUP), start(api, CUTMIX)
    work(api, worker, jobs=2)
    get(api, broken)
    with api.service.database.write() as tx:
        tx.scalar(select(RunRow).where(RunRow.arm == 1, RunRow.score > 0)).result_json = "{"
    work(api, worker, jobs=1)
    study = get(api, broken)
    assert (study["state"], api.state(jobs_of(study)[-1])) == ("failed", "cancelled")
    work(api, worker)
    assert verdicts(get(api, sound)) == ["baseline", "hurts"]


def test_no_result_is_read_under_the_write_lock(api, worker, monkeypatch):
    writers, reads = set(), []
    write, artifacts = api.service.database.write, outputs.artifacts

    @contextmanager
    def noting_write():
        with write() as tx:
            writers.add(threading.get_ident())
            try:
                yield tx
            finally:
                writers.remove(threading.get_ident())

    def noting_read(*arguments):
        reads.append(threading.get_ident() in writers)
        return artifacts(*arguments)

    monkeypatch.setattr(api.service.database, "write", noting_write)
    monkeypatch.setattr(outputs, "artifacts", noting_read)
    first = start(api, MIXUP)
    work(api, worker)
    assert get(api, first)["state"] == get(api, start(api, MIXUP))["state"] == "succeeded"
    assert reads == [False] * 8


def test_a_job_deleted_before_the_analyst_has_read_it_still_counts(api, worker):
    id = start(api, MIXUP)
    jobs = jobs_of(get(api, id))
    with analysis_loop._analysing:
        work(api, worker)
        assert api.http.delete(f"/v1/jobs/{jobs[0]}").status_code == 204
    assert verdicts(get(api, id)) == ["baseline", "helps"]


def test_a_reused_job_that_has_lost_its_tally_is_run_again(api, worker):
    first = start(api, MIXUP)
    work(api, worker)
    lost = jobs_of(get(api, first))[0]
    (api.settings.files.attempt(lost, 1) / ARTIFACTS / SAMPLE_SCORES_FILE).unlink()
    second = start(api, MIXUP)
    get(api, second)
    work(api, worker)
    study = get(api, second)
    assert verdicts(study) == ["baseline", "helps"] and lost not in jobs_of(study)


def test_arms_that_were_scored_on_different_samples_are_not_compared(api, worker):
    id = start(api, MIXUP, CUTMIX)
    for job in sorted(jobs_of(get(api, id)), key=lambda job: api.job(job)["created_at"]):
        run = worker.take(job)
        finish(run, samples=1500 if run.work["spec"]["mix_method"] == "mixup" else 2000)
    study = get(api, id)
    assert verdicts(study) == ["baseline", "inconclusive", "hurts"]
    assert "other samples" in study["arms"][1]["advice"]


def test_a_study_stays_on_one_kind_of_device(api):
    id = start(api, MIXUP)
    cpu = api.worker(devices=1)
    cpu.take(api.http.get("/v1/datasets/digits").json()["id"]).end()
    api.worker("g", kind="cuda")
    work(api, cpu)
    study = get(api, id)
    assert (study["device"], study["state"]) == ("cpu", "succeeded")
    cpu.beat()
    api.worker("g", kind="cuda")
    later = get(api, start(api, MIXUP))
    assert (later["device"], later["estimate"]["reused"]) == ("cuda", 0)


def test_the_estimate_says_what_it_rests_on(api, worker):
    id = start(api, MIXUP)
    study = get(api, id)
    assert (study["estimate"]["jobs"], study["estimate"]["seconds"]) == (4, None)
    run = worker.take(jobs_of(study)[0])
    run.progress(1)
    estimate = get(api, id)["estimate"]
    assert 12 <= estimate["device_seconds"] == pytest.approx(2 * estimate["seconds"], abs=0.2)
    assert "1 job of this study" in estimate["basis"]
    finish(run)
    other = post(api, "/estimate", base={"epochs": 2000}).json()["estimate"]
    assert run.id in other["basis"] and other["seconds"] > 0


def test_users_text_stays_text_in_every_report(api, worker):
    text = '=1+1<script>alert("x")</script>\x01'
    id = start(api, MIXUP | {"name": text}, name=text)
    work(api, worker, classes=[text, "b"])
    details = get(api, id, "/report")["details"][1]
    assert details["curves"] == {"val_accuracy": [0.4, 0.8]}
    assert [(it["label"], it["delta"]) for it in details["classes"]] == [(text, 0.1), ("b", -0.1)]
    page, table, figure = (
        api.http.get(f"/v1/studies/{id}/{name}").text
        for name in ("report.html", "report.csv", "forest.svg")
    )
    assert "&lt;script&gt;" in page and not re.search(r"<script|src=|href=|url\(", page)
    row = list(csv.DictReader(io.StringIO(table)))[1]
    assert (row["arm"], row["delta"], row["test"]) == (f"'{text}", "0.1", "confirmed")
    assert text[:-1] in "".join(ElementTree.fromstring(figure).itertext())


def test_arms_on_several_devices_cannot_differ_in_their_batch_by_accident(api, worker):
    def answer(**base):
        spec = {"base": {"dataset": "digits", "devices": 2} | base, "arms": [{"lr": 0.1}]}
        return api.http.post("/v1/studies", json=spec)

    assert "Set batch_size" in answer().json()["detail"]
    assert answer(batch_size=64).status_code == 201
