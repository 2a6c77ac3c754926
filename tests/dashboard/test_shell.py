"""Signing in, /docs, and what the dashboard says when something is missing."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from playwright.sync_api import expect

from mixcore.schemas.job import BUILTIN_DATASETS, Augment, JobSpec
from support.cluster import TOKEN


def test_the_printed_link_signs_in_once_and_then_the_token_does(visitor, service, refusals):
    page, [link] = visitor, re.findall(r"http\S+code=\S+", service.log("api"))
    page.goto(link)
    expect(page.get_by_text("Train your first model")).to_be_visible()
    expect(page.locator("#banner")).to_contain_text("No worker is up")
    assert page.url == f"{service.url}/#/jobs"
    assert page.evaluate("document.cookie") == ""
    assert TOKEN not in page.evaluate("Object.values(localStorage)")
    assert not page.evaluate("'Plotly' in window")

    refusals.append("401")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_focused()
    page.goto(link)
    expect(page.get_by_text("That link has been used")).to_be_visible()
    page.goto("/#/workers")
    expect(page.get_by_text("That link has been used")).to_be_hidden()
    for token, outcome in [("wrong", "not this service's token"), (TOKEN, "It shows here")]:
        page.keyboard.type(f"{token}\n")
        expect(page.get_by_text(outcome)).to_be_visible()

    page.context.clear_cookies()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_the_docs_need_no_other_host_and_use_the_session(page):
    page.goto("/docs")
    page.get_by_text("List Methods").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("saliencymix")
    expect(page.locator(".curl-command")).not_to_contain_text("Session-Key")


def test_what_a_server_on_another_port_receives_opens_nothing(browser, service):
    received = {}

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            received.update(self.headers)
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as server, browser.new_page() as page:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        page.goto(service.client.sign_in_link())
        expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()
        assert page.evaluate("localStorage.length") == 0
        assert "mixcore-" in received["Cookie"]
        own = {"Host": service.http.base_url.netloc, "Origin": service.url}
        headers = received | own | {"Sec-Fetch-Site": "same-origin"}
        with httpx.Client(base_url=service.url, headers=headers, trust_env=False) as neighbour:
            assert neighbour.get("/v1/jobs").status_code == 401
            assert neighbour.post("/v1/jobs", json={"dataset": "digits"}).status_code == 401
            neighbour.delete("/session")
        page.goto(service.url)
        expect(page.get_by_role("heading", name="Jobs")).to_be_visible()


def test_the_form_has_every_field_and_unfolds_the_one_that_is_wrong(page, refusals):
    refusals.extend(["409", "422"])
    page.goto("/#/jobs/new")
    expect(page.locator("form [name]:visible")).to_have_count(6)
    fields = {*JobSpec.model_fields, *(f"augment.{name}" for name in Augment.model_fields)}
    names = page.locator("form [name]").evaluate_all("all => all.map(it => it.name)")
    assert set(names) == fields - {"augment"}
    offered = page.locator("#field-dataset option").evaluate_all("all => all.map(it => it.value)")
    assert set(offered) == set(BUILTIN_DATASETS)

    page.goto('/#/jobs/new?spec={"augment":{"shift":9}}')
    page.get_by_role("button", name="Start training").click()
    expect(page.get_by_label("augment.shift")).to_have_accessible_description(re.compile("0.5"))
    expect(page.get_by_label("augment.shift")).to_be_visible()


def test_a_page_waits_for_an_api_that_is_down(page, service, refusals):
    refusals.extend(["net::ERR_", "404"])
    service.kill(*service.family("api"))
    page.get_by_role("link", name="Studies").click()
    expect(page.locator("#banner")).to_contain_text("The API is not answering")
    service.start_api()
    expect(page.get_by_text("Does mixing help your data?")).to_be_visible()
    page.goto("/#/jobs/0123")
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()
