"""The files that a browser loads: ours, and two libraries from the packages that ship them."""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any

from starlette.responses import Response
from starlette.staticfiles import StaticFiles

HEADERS = {
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    # The browser keeps each file and asks whether it has changed, so an upgrade shows at once.
    "Cache-Control": "no-cache",
}


class _Assets(StaticFiles):
    def file_response(self, path: str | PathLike[str], *rest: Any) -> Response:
        response = super().file_response(path, *rest)
        response.headers.update(HEADERS)
        if Path(path).suffix == ".html":
            response.headers["Content-Security-Policy"] = _policy()
        return response


OWN = _Assets(directory=Path(__file__).with_name("static"))
VENDOR = _Assets(packages=[("plotly", "package_data"), ("fastapi_swagger", "resources")])


@cache
def _policy() -> str:
    # plotly adds an empty <style> that it fills from its script, and one for maps.
    script = Path(VENDOR.lookup_path("plotly.min.js")[0]).read_bytes()
    styles = [b"", *re.findall(rb"textContent=`(\.maplibregl[^`]*)`", script)]
    hashes = " ".join(f"'sha256-{b64encode(sha256(it).digest()).decode()}'" for it in styles)
    return (
        f"default-src 'none'; script-src 'self'; style-src 'self' {hashes}; connect-src 'self'; "
        "img-src 'self' data: blob:; media-src blob:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
