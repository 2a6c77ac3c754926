"""The system's Chromium, on a real service."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.cluster import Cluster

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
SECONDS = 60


@pytest.fixture(scope="module")
def browser():
    if not (program := next(filter(None, map(shutil.which, BROWSERS)), None)):
        # CI installs it, so there a skip would hide a fault.
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    expect.set_options(timeout=1000 * SECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def service(browser, tmp_path_factory):
    """The API alone. A module that needs a worker starts one."""
    with Cluster(tmp_path_factory.mktemp("dashboard")) as cluster:
        cluster.start_api()
        yield cluster


@pytest.fixture
def refusals():
    """Parts of the console's errors that a test provokes: Chromium logs each failed request."""
    return []


@pytest.fixture
def visitor(browser, service, refusals):
    """A page that fails its test if it logs an error or asks another host for anything."""
    faults = []

    def logged(message):
        if message.type == "error" and not any(part in message.text for part in refusals):
            faults.append(f"{message.text} at {message.location['url']}")

    def asked(request):
        if not request.url.removeprefix("blob:").startswith((f"{service.url}/", "data:")):
            faults.append(f"A request to {request.url}")

    with browser.new_context(base_url=service.url) as context:
        context.set_default_timeout(1000 * SECONDS)
        context.on("console", logged)
        context.on("request", asked)
        context.on("weberror", lambda error: faults.append(error.error.stack))
        yield context.new_page()
    assert not faults


@pytest.fixture
def page(visitor, service):
    """Signed in."""
    visitor.goto(service.http.post("/v1/sign-in-links").json()["url"])
    expect(visitor.get_by_role("heading", name="Jobs")).to_be_visible()
    return visitor
