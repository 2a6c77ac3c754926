import re
from pathlib import Path

from mixcore.runtime.settings import Settings
from mixcore.schemas.job import Augment, JobSpec

DOCS = Path(__file__).parents[1] / "docs"


def test_the_table_of_fields_is_the_specs_own():
    page = (DOCS / "jobs.md").read_text()
    for name, field in (JobSpec.model_fields | Augment.model_fields).items():
        meaning = re.escape(" ".join(field.description.split()))
        assert re.search(rf"^\| `{name}` \|.* {meaning} \|$", page, re.MULTILINE), name


def test_every_setting_is_documented():
    documented = set(re.findall(r"`MIXCORE_(\w+)`", (DOCS / "operations.md").read_text()))
    assert documented == {name.upper() for name in Settings.model_fields}
