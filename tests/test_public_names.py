"""The names that users' programs hold, and those that stored files do."""

from pkgutil import resolve_name

import pytest

import mixcore
from mixcore.training.seeds import Stream

MEMBERS = {
    "mixcore:Client": """submit job jobs wait events metrics logs follow_logs cancel pause resume
        delete evaluation artifacts download predict stream_predictions preview study estimate_study
        get_study studies wait_study cancel_study delete_study study_report download_study
        import_dataset upload_dataset dataset datasets imports delete_dataset delete_import models
        sign_in_link is_up is_ready workers evaluate evaluations""",
    "mixcore:Mixer": "__call__ mixing draw apply targets reseed state_dict load_state_dict",
    "mixcore.errors": """MixcoreError InvalidInput DataError TrainingError StorageError
        ServiceError""",
    "mixcore.data.decode": "decode Decoding",
    "mixcore.data.importer.pipeline": "import_dataset",
    "mixcore.training.run": "train",
    "mixcore.training.ranks": "Ranks",
    "mixcore.models.fastnet": "FastNet",
}


def test_the_package_exports_these_names_and_no_others():
    assert mixcore.__all__ == ["Client", "JobSpec", "MixcoreError", "Mixer", "StudySpec", "load"]
    assert [getattr(mixcore, name).__name__ for name in mixcore.__all__] == mixcore.__all__


@pytest.mark.parametrize("owner", MEMBERS)
def test_documented_members_stay(owner):
    assert set(MEMBERS[owner].split()) <= set(dir(resolve_name(owner)))


def test_random_streams_keep_the_numbers_that_paused_jobs_were_seeded_with():
    names = "ORDER AUGMENT FLIP DROPOUT LABEL_NOISE SUBSET CALIBRATION PROBE"
    assert [Stream[name] for name in names.split()] == list(range(1, 9))
