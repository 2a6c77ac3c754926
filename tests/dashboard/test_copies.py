"""Copying and comparing jobs while their dataset changes, and deleting its imports."""

import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from support.images import write_classes

QUICK = {"epochs": 1, "width": 0.25, "threads": 1}


@pytest.fixture(scope="module", autouse=True)
def worker(service):
    service.start_worker(devices=2)
    service.wait_for_workers()


def imported(service, name, each):
    write_classes(service.data / name, {"cat": each, "dog": each})
    return service.client.import_dataset(name, name)


def trained(service, **fields):
    return service.client.wait(service.client.submit(QUICK | fields).id)


def copied(page, service, job):
    """The job that Copy submits, and the notes that its form showed."""
    page.goto(f"/#/jobs/{job.id}")
    # The page before it may be another job's, with a Copy of its own.
    page.locator(f"a[href*='{job.id}']", has_text="Copy").click()
    expect(page.locator(".tiles figure").first).to_be_visible()
    notes = " ".join(page.locator(".page > .notice").all_inner_texts())
    page.get_by_role("button", name="Start training").click()
    expect(page.get_by_role("link", name="Curves")).to_be_visible()
    return service.client.wait(page.url.rpartition("/")[2]), notes


def test_a_copy_has_what_was_given_and_compare_shows_its_new_data(page, service):
    old = imported(service, "pets", 10)
    first = trained(service, dataset="pets", lr=0.01)
    as_the_cli_does = trained(service, dataset="pets", lr=0.01, dataset_id=old.id)
    new = imported(service, "pets", 15)
    for job in (first, as_the_cli_does):
        copy, notes = copied(page, service, job)
        assert copy.given == first.given and copy.spec["dataset_id"] == new.id
        assert "newest import" in notes
    on_purpose = trained(service, dataset="pets", dataset_id=old.id)
    assert copied(page, service, on_purpose)[0].spec["dataset_id"] == old.id

    page.goto(f"/#/jobs/compare?jobs={first.id},{copy.id}")
    expect(page.get_by_text("used different imports")).to_be_visible()
    expect(page.locator("tbody tr")).to_contain_text(["20 samples", "30 samples"])

    service.client.import_dataset("pets", "pets")
    page.goto(f"/#/jobs/compare?jobs={copy.id},{trained(service, dataset='pets').id}")
    expect(page.get_by_role("columnheader", name="Data", exact=True)).to_have_count(0)
    expect(page.locator("tbody tr")).to_have_count(2)


def test_a_copy_of_an_older_job_leaves_out_what_a_recipe_could_have_filled_in(page, service):
    job = trained(service, dataset="digits", train_limit=50, seed=7, tags=["old"])
    with closing(sqlite3.connect(f"{service.env['MIXCORE_HOME']}/mixcore.db")) as store, store:
        store.execute("UPDATE jobs SET given = NULL WHERE id = ?", [job.id])
    page.goto(f"/#/jobs/new?from={job.id}")
    expect(page.locator(".page > .notice")).to_contain_text(f"optimizer {job.spec['optimizer']}")
    filled = page.locator("form").evaluate("it => [...new FormData(it)].filter(([, it]) => it)")
    kept = {name: job.spec[name] for name in ("dataset", "model", "mix_method")}
    assert dict(filled) == kept | {"train_limit": "50", "seed": "7", "tags": "old"}


def test_warnings_are_shown_wherever_the_score_is(page, service):
    imported(service, "few", 10)
    job = trained(service, dataset="few", test_fraction=0.2)
    assert job.warnings, "Two validation samples are too few to trust"
    warning = job.warnings[0].replace("`", "")
    page.goto(f"/#/jobs/{job.id}")
    titles = ["Validation accuracy", "Test accuracy", "Balanced accuracy", "Macro F1"]
    expect(page.locator(".stats dt")).to_contain_text(titles)
    expect(page.get_by_title("95% interval").first).to_contain_text(
        f"{job.result['val_accuracy_low']:.1%} to "
    )
    expect(page.get_by_text(warning)).to_be_visible()
    page.set_viewport_size({"width": 360, "height": 720})
    assert page.locator(".stats").evaluate("it => it.scrollWidth <= it.clientWidth")
    page.goto("/#/jobs?dataset=few")
    expect(page.locator(".doubts")).to_have_attribute("title", "\n".join(job.warnings))
    expect(page.locator("td.number").first).to_contain_text(f"{job.result['val_accuracy']:.1%}")
    page.goto(f"/#/jobs/compare?jobs={job.id}")
    expect(page.get_by_text(warning)).to_be_visible()
    expect(page.get_by_role("columnheader", name="Validation macro F1")).to_be_visible()


def test_one_import_is_deleted_and_the_name_falls_back(page, service):
    oldest, middle, newest = (imported(service, "farm", each) for each in (3, 4, 5))
    page.goto("/#/datasets/farm")
    for dataset in (middle, newest):
        row = page.get_by_role("row", name=dataset.id)
        expect(row).to_contain_text("kB")
        row.get_by_role("button", name="Delete").click()
        page.get_by_role("button", name="Delete import").click()
        expect(row).to_have_count(0)
    assert [it.id for it in service.client.imports("farm")] == [oldest.id]
    expect(page.locator(f".sheet[src*='{oldest.id}']")).not_to_have_js_property("naturalWidth", 0)
