"""A real study, through a real service."""

import pytest

from support.cluster import Cluster


def test_a_study_on_digits_is_paired_reported_and_reused(tmp_path):
    base = {"dataset": "digits", "epochs": 2, "label_noise": 0.2, "probes": ["gap"]}
    # The second arm turns its mixing off for every epoch, so it must repeat the baseline exactly.
    arms = [{"mix_method": "mixup", "alpha": 1}, {"mix_method": "cutmix", "mix_off_epochs": 2}]
    with Cluster(tmp_path) as cluster:
        cluster.mixcore("serve", "serve", "--cpu-devices", "2")
        cluster.wait_for_workers()
        client = cluster.client
        study = client.wait_study(client.study(base=base | {"threads": 1}, arms=arms, seeds=2).id)
        assert study.state == "succeeded", study.error
        baseline, mixup, unmixed = study.arms
        assert baseline.mean > 0.7 and study.samples["test"] > 100
        assert (unmixed.delta, unmixed.measures["val_loss"].delta) == (0, 0)
        assert unmixed.verdict == "inconclusive"
        assert mixup.interval[0] < mixup.delta < mixup.interval[1]
        assert {"generalisation_gap", "corrupted_label_accuracy"} <= set(mixup.measures)

        details = client.study_report(study.id).details[1]
        assert details.curves["val_accuracy"][-1] == pytest.approx(mixup.mean)
        assert len(details.classes) == 10
        assert "<svg" in client.download_study(study.id, tmp_path).read_text()

        assert client.estimate_study(study.spec).estimate.remaining == 0
        longer = client.study(study.spec, seeds=3)
        assert (longer.estimate.reused, longer.estimate.remaining) == (6, 3)
        assert client.cancel_study(longer.id).state == "cancelled"
        client.delete_study(longer.id)
        assert [it.id for it in client.studies()] == [study.id]
        assert client.submit(study.next_spec).spec["keep"] == "best"
