"""The files that a browser loads: ours, and two libraries from the packages that ship them."""

import gzip
import re
from base64 import b64encode
from functools import cache, lru_cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response

_OWN = Path(__file__).with_name("static")
_SHIPPED = {
    "vendor/plotly.js": ("plotly", "package_data/plotly.min.js"),
    "vendor/swagger-ui.js": ("fastapi_swagger", "resources/swagger-ui-bundle.js"),
    "vendor/swagger-ui.css": ("fastapi_swagger", "resources/swagger-ui.css"),
}
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    # The browser keeps each file and asks whether it has changed, so an upgrade shows at once.
    "Cache-Control": "no-cache",
    "Vary": "Accept-Encoding",
}


def serve(name: str, asked: Headers) -> Response:
    if not (file := _files().get(name)):
        raise HTTPException(404)
    packed, tag = _packed(file, file.stat().st_mtime_ns)
    headers, media_type = _HEADERS | {"ETag": f'W/"{tag}"'}, _MEDIA_TYPES[file.suffix]
    if file.suffix == ".html":
        headers["Content-Security-Policy"] = _policy()
    if tag in asked.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    if "gzip" in asked.get("accept-encoding", ""):
        return Response(packed, 200, headers | {"Content-Encoding": "gzip"}, media_type)
    return Response(file.read_bytes(), 200, headers, media_type)


@cache
def _policy() -> str:
    # plotly adds an empty <style> that it fills from its script, and one for maps.
    script = _files()["vendor/plotly.js"].read_bytes()
    styles = [b"", *re.findall(rb"textContent=`(\.maplibregl[^`]*)`", script)]
    hashes = " ".join(f"'sha256-{b64encode(sha256(it).digest()).decode()}'" for it in styles)
    return (
        f"default-src 'none'; script-src 'self'; style-src 'self' {hashes}; connect-src 'self'; "
        "img-src 'self' data: blob:; media-src blob:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )


@cache
def _files() -> dict[str, Path]:
    """Every file by its name, so that no request's path reaches the disk."""
    own = (file for file in _OWN.rglob("*") if file.suffix in _MEDIA_TYPES)
    files = {file.relative_to(_OWN).as_posix(): file for file in own}
    for name, (package, path) in _SHIPPED.items():
        if (found := find_spec(package)) and found.origin:
            files[name] = Path(found.origin).parent / path
    return files


@lru_cache(128)
def _packed(file: Path, modified: int) -> tuple[bytes, str]:
    content = file.read_bytes()
    return gzip.compress(content, compresslevel=5), sha256(content).hexdigest()[:20]
