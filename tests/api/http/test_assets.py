import sys

import pytest

ANYONE = {"Authorization": ""}


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_pages_are_public_and_name_no_other_host(api, path):
    page = api.http.get(path, headers=ANYONE)
    assert page.headers["content-type"].startswith("text/html")
    assert "//" not in page.text
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


def test_plotly_is_compressed_cached_and_not_imported(api):
    script = api.http.get("/static/vendor/plotly.min.js", headers=ANYONE)
    assert script.num_bytes_downloaded < len(script.content) / 2
    kept = {"If-None-Match": script.headers["etag"]}
    assert api.http.get("/static/vendor/plotly.min.js", headers=kept).status_code == 304
    assert "plotly" not in sys.modules


@pytest.mark.parametrize("name", ["", "none.js", "..%2Fsessions.py", "pages", "%00"])
def test_only_the_dashboards_files_are_served(api, name):
    assert api.http.get(f"/static/{name}", headers=ANYONE).status_code == 404
