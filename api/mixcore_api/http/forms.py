"""The files of a multipart form, received into one file on disk.

The framework's parser keeps each small file in memory, and a descriptor for each large one.
"""

from pathlib import Path
from typing import BinaryIO

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from mixcore.schemas.predictions import FormFile
from mixcore_api import limits
from mixcore_api.datasets import uploads
from mixcore_api.errors import Invalid

_ADVICE = "Send the images as multipart form files called `files`: curl -F files=@a.jpg."


async def receive(request: Request, file: Path) -> list[FormFile]:
    """Write the content of the form's `files` to `file`, and say where each one is."""
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind.lower() != b"multipart/form-data" or b"boundary" not in options:
        raise Invalid("files", _ADVICE)
    try:
        form = _Form(options[b"boundary"], file)
        async for block in uploads.blocks(request.stream()):
            await run_in_threadpool(form.write, block)
    except FormParserError:
        raise HTTPException(400, "The body is not a valid multipart form") from None
    if not form.whole:
        raise HTTPException(400, "The form ends before its last boundary")
    if not form.files:
        raise Invalid("files", _ADVICE)
    return form.files


class _Form:
    def __init__(self, boundary: bytes, file: Path) -> None:
        self.files: list[FormFile] = []
        self.whole = False
        self._file, self._start = file, 0
        self._out: BinaryIO
        self._header, self._name = bytearray(), ""
        self._disposition: dict[bytes, bytes] = {}
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header,
                "on_header_value": self._on_header,
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._on_content,
                "on_part_data": self._on_data,
                "on_part_end": self._on_part_end,
                "on_end": self._on_end,
            },
        )

    def write(self, block: bytearray) -> None:
        """Open, write and close in one call, since each trip to a thread delays the answer."""
        with self._file.open("ab") as self._out:
            if self._out.tell():  # A small form is answered even from a disk that is nearly full.
                uploads.check_room(self._file, len(block))
            self._parser.write(bytes(block))

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]
        if len(self._header) > limits.FORM_HEADER_BYTES:
            raise FormParserError("A header is too long.")

    def _on_header_end(self) -> None:
        field = b"content-disposition"
        if self._header.lower().startswith(field):
            self._disposition = parse_options_header(bytes(self._header[len(field) :]))[1]
        self._header.clear()

    def _on_content(self) -> None:
        given, self._disposition = self._disposition, {}
        if given.get(b"name") != b"files" or b"filename" not in given:
            raise Invalid("files", f"{_ADVICE} The form takes nothing else.")
        if len(self.files) == limits.PREDICT_FILES:
            raise HTTPException(400, f"Send at most {limits.PREDICT_FILES:,} files in a request")
        self._name = given[b"filename"].decode(errors="backslashreplace")
        self._start = self._out.tell()

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        self._out.write(data[start:end])

    def _on_part_end(self) -> None:
        self.files.append(FormFile(self._name, self._start, self._out.tell() - self._start))

    def _on_end(self) -> None:
        self.whole = True
