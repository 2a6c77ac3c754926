"""From a zip to a prediction, with names that would be markup if anything let them."""

import re
import shutil
from base64 import b64encode

import pytest
from playwright.sync_api import expect

from support.images import photo, saved, write_classes, write_files

LABEL = "<img src=x onerror=alert(1)>"
NAME = '<a href="x">run</a> <b>&amp; %{y}'
TINY = {"dataset": "digits", "epochs": 2, "width": 0.25, "train_limit": 200}


@pytest.fixture(scope="module", autouse=True)
def worker(service):
    service.start_worker(devices=2)
    service.wait_for_workers()


def drop(page, name, content):
    script = """([name, content]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([Uint8Array.from(atob(content), c => c.charCodeAt(0))], name));
        return transfer;
    }"""
    transfer = page.evaluate_handle(script, [name, b64encode(content).decode()])
    page.locator(".drop").dispatch_event("drop", {"dataTransfer": transfer})


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def state(page):
    return page.locator(".heading .badge")


def check_page(page):
    """Nothing became markup, and nothing sticks out of a phone's screen."""
    expect(page.locator("[onerror], [src=x], [*|href=x]")).to_have_count(0)
    page.set_viewport_size({"width": 360, "height": 720})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.set_viewport_size({"width": 1280, "height": 720})


def test_from_a_zip_to_a_prediction(page, tmp_path, refusals):
    folder = write_classes(tmp_path / "bands", {LABEL: 30, "plain": 30})
    sample = (folder / LABEL / "0.png").read_bytes()
    write_files(folder, {f"plain/{LABEL}.png": b"broken", f"{LABEL}/copy.png": sample})
    shutil.make_archive(folder, "zip", folder)

    click(page, "Datasets", "link")
    drop(page, "my bands!.zip", folder.with_suffix(".zip").read_bytes())
    expect(page.get_by_label("name", exact=True)).to_have_value("my bands-")
    page.keyboard.press("Enter")
    expect(state(page)).to_have_text("Ready")
    expect(page.get_by_text(f"plain/{LABEL}.png")).to_be_visible()
    expect(page.get_by_text("1 exact and 0 near")).to_be_visible()
    expect(page.locator(".sheet")).not_to_have_js_property("naturalWidth", 0)
    check_page(page)

    click(page, "Train", "link")
    expect(page.locator(".tiles")).to_contain_text(LABEL)
    refusals.append("422")
    page.get_by_label("prob", exact=True).fill("2")
    expect(page.locator("#field-prob-error")).to_contain_text("less than or equal to 1")
    page.get_by_label("prob", exact=True).fill("1")
    page.get_by_label("mix_method", exact=True).select_option("mixup")
    expect(page.locator("#field-prob-error")).to_be_empty()
    page.locator("summary", has_text="Bookkeeping").click()
    page.get_by_label("name", exact=True).fill(NAME)
    page.reload()
    expect(page.locator(".tiles")).to_contain_text(LABEL)
    check_page(page)

    click(page, "Start training")
    expect(state(page)).to_have_text("Succeeded")
    expect(page.locator("h1")).to_have_text(NAME)
    expect(page.locator(".about")).to_contain_text("mixup · α 0.2 · p 1")  # noqa: RUF001
    expect(page.get_by_label("Loss by epoch").locator(".trace")).to_have_count(3)
    with page.expect_download() as download:
        click(page, "Download model", "link")
    assert download.value.path().stat().st_size > 10_000

    click(page, "Evaluation", "link")
    expect(page.locator(".matrix").get_by_role("rowheader", name=LABEL)).to_be_visible()
    check_page(page)
    click(page, "Details", "link")
    expect(page.get_by_role("link", name="model.onnx")).to_be_visible()
    page.go_back()
    expect(page.locator(".matrix")).to_be_visible()

    click(page, "New data", "link")
    page.get_by_label("Split").select_option("test")
    click(page, "Evaluate")
    expect(page.locator(".notice.bad")).to_contain_text("no test split")
    page.get_by_label("Split").select_option("val")
    click(page, "Evaluate")
    expect(page.locator(".matrix").get_by_role("rowheader", name=LABEL)).to_be_visible()
    expect(page.get_by_role("cell", name="Accuracy")).to_be_visible()
    check_page(page)

    click(page, "Predict", "link")
    drop(page, f"{LABEL}.png", sample)
    expect(page.locator(".predictions h3")).to_have_text(LABEL)
    drop(page, "notes.png", b"no picture")
    expect(page.locator(".predictions .notice")).to_be_visible()
    check_page(page)


def test_a_running_job_is_watched_paused_resumed_cancelled_and_deleted(page, service):
    job = service.client.submit(TINY | {"epochs": 100_000, "train_limit": 1500, "threads": 1})
    page.goto(f"/#/jobs/{job.id}/logs")
    log = page.get_by_role("log")
    expect(log).to_contain_text("epoch 1,")
    expect(log).to_contain_text(f"epoch {log.inner_text().count('INFO epoch') + 1},")
    expect(page.get_by_text("Time left")).to_be_visible()
    click(page, "Workers", "link")
    page.locator(".device", has_text="Busy").get_by_role("link").click()

    page.get_by_role("button", name="Pause").focus()
    for now in ("Paused", "Running"):
        page.keyboard.press("Enter")  # Live updates leave the focus where it is.
        expect(state(page)).to_have_text(now)
    click(page, "Cancel")
    click(page, "Cancel job")
    expect(state(page)).to_have_text("Cancelled")
    click(page, "Delete")
    page.keyboard.press("Escape")
    assert service.client.job(job.id)
    click(page, "Delete")
    click(page, "Delete job")
    expect(page.locator("h1")).to_have_text("Jobs")
    assert service.http.get(f"/v1/jobs/{job.id}").status_code == 404


def test_jobs_are_overlaid_and_charts_show_names_as_text(page, service):
    files = {f"<b>{label}/{copy}.png": None for label in range(21) for copy in range(4)}
    write_files(service.data / "many", files)
    service.client.import_dataset("many", "many")
    specs = [{"name": NAME}, {"name": "other", "dataset": "many", "val_fraction": 0.25}]
    ids = [service.client.submit(TINY | spec | {"tags": ["pair"]}).id for spec in specs]
    page.goto("/#/jobs?tag=pair")
    for name in (NAME, "other"):
        page.get_by_label(f"Compare {name}").check()
    click(page, "Compare 2")
    expect(page.locator(".badge.succeeded")).to_have_count(2)
    chart = page.get_by_label("Validation accuracy by epoch")
    expect(chart.locator(".scatterlayer .point")).to_have_count(4)
    chart.locator(".scatterlayer .point").first.hover(force=True)
    expect(chart.locator(".hoverlayer")).to_contain_text(NAME)
    check_page(page)

    page.goto(f"/#/jobs/{ids[1]}/evaluation")
    expect(page.get_by_label("Confusion matrix").locator("g.ytick").first).to_contain_text("<b>")


def test_a_mistake_with_several_labels_shows_them_all(page, service):
    labels = ["partly cloudy", "primary rainforest", "selective logging", "slash and burn"]
    rows = {f"{n}.png": "|".join(labels[: n % 4] + labels[n % 4 + 1 :]) for n in range(40)}
    table = "file,label\n" + "".join(f"{file},{cell}\n" for file, cell in rows.items())
    write_files(service.data / "forest", dict.fromkeys(rows) | {"labels.csv": table})
    service.client.import_dataset("forest", "forest")
    job = service.client.submit(TINY | {"dataset": "forest", "val_fraction": 0.25})
    page.goto(f"/#/jobs/{job.id}/evaluation")
    expect(page.locator(".tiles figcaption").first).to_contain_text(re.compile("labelled .+, .+, "))
    cut_off = "all => all.filter(it => it.scrollWidth > it.clientWidth).map(it => it.textContent)"
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 720})
        assert page.locator(".tiles figcaption *").evaluate_all(cut_off) == []


def test_a_study_gives_a_verdict_and_its_next_job(page):
    page.goto("/#/studies/new?dataset=digits")
    for fold in ("Model", "Data and evaluation"):
        page.locator("summary", has_text=fold).click()
    fields = {"epochs": "1", "seeds": "2", "width": "0.25", "train_limit": "200", "name": NAME}
    for name, value in fields.items():
        page.get_by_label(name, exact=True).fill(value)
    click(page, "Add an arm")
    page.get_by_role("spinbutton", name="alpha").fill("0.4")
    expect(page.locator("ol li")).to_have_text(["no mixing", re.compile(r"mixup.*0\.4")])
    click(page, "Start study")
    expect(state(page)).to_have_text("Succeeded")
    expect(page.locator("h1")).to_have_text(NAME)
    expect(page.locator(".verdict")).to_contain_text("validation accuracy")
    expect(page.locator(".forest .interval").first).to_be_visible()
    check_page(page)
    with page.expect_popup() as report:
        click(page, "Report", "link")
    report.value.reload()
    expect(report.value.locator("svg").first).to_be_visible()
    with page.expect_download() as download:
        click(page, "CSV", "link")
    assert "mixup" in download.value.path().read_text()
    page.get_by_role("button", name="Train with").click()
    expect(page.get_by_role("link", name="Curves")).to_be_visible()


def test_boxes_are_drawn_where_the_detector_puts_them(page, service):
    job = service.client.wait(service.client.submit(TINY).id)
    boxes = [
        {"label": LABEL, "score": 0.9, "box": [24, 18, 72, 36]},
        {"label": "faint", "score": 0.3, "box": [0, 0, 9, 9]},
    ]
    # A detector that finds anything takes too long to train here.
    row = {"file": "a.png", "label": LABEL, "scores": {LABEL: 0.9, "faint": 0.3}, "boxes": boxes}
    page.route("**/v1/jobs/*/predict", lambda route: route.fulfill(json={"predictions": [row]}))
    page.goto(f"/#/jobs/{job.id}/predict")
    drop(page, "a.png", saved(photo(0, (96, 72))))
    expect(page.locator(".boxes div")).to_have_text([f"{LABEL} 0.90"])
    box, image = (page.locator(it).bounding_box() for it in (".boxes div", ".frame img"))
    scale = 96 / image["width"]
    drawn = [box["x"] - image["x"], box["y"] - image["y"], box["width"], box["height"]]
    assert [scale * it for it in drawn] == pytest.approx([24, 18, 48, 18], abs=0.5)
    page.get_by_role("slider").fill("0.25")
    expect(page.locator(".boxes div")).to_have_count(2)
