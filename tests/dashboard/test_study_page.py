"""The page of a real study whose arm changes both its mixing and its rate."""

from playwright.sync_api import expect


def test_a_study_shows_each_arms_control_and_its_runs_warnings(page, service):
    service.start_worker()
    base = {"dataset": "digits", "epochs": 2, "threads": 1, "val_fraction": 0.02}
    study = service.client.study(base=base, arms=[{"mix_method": "mixup", "lr": 0.05}], seeds=2)
    assert service.client.wait_study(study.id).state == "succeeded"
    page.goto(f"/#/studies/{study.id}")
    expect(page.locator(".forest-table .hint")).to_have_text(
        ["against no mixing (lr 0.05)", "against no mixing"]
    )
    expect(page.get_by_text("Warning for every run: The validation score")).to_be_visible()
    expect(page.get_by_role("img", name="The validation score rests on")).to_have_count(6)
    expect(page.locator(".chart svg").first).to_be_visible()
    page.goto("/#/studies")
    expect(page.locator("td .hint b")).to_have_text("Warning for every run:")
