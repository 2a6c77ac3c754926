import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from socket import create_server

import numpy as np
import pytest
from torchvision.datasets import FashionMNIST

from mixcore.data.importer import import_dataset
from mixcore.data.importer.layouts import builtin
from mixcore.errors import DataError


def test_digits_need_no_network(tmp_path):
    found = import_dataset("digits", None, [], tmp_path)
    assert (found["splits"], len(found["classes"])) == ({"train": 1797}, 10)


def test_a_download_is_imported_with_its_class_names(tmp_path, monkeypatch):
    resources = []
    for name, _ in FashionMNIST.resources:
        array = np.full((3, 28, 28), 99, np.uint8) if "images" in name else np.uint8([0, 1, 9])
        header = struct.pack(f">{1 + array.ndim}I", 0x0800 + array.ndim, *array.shape)
        (tmp_path / name).write_bytes(data := gzip.compress(header + array.tobytes()))
        resources.append((name, hashlib.md5(data).hexdigest()))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setattr(FashionMNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        monkeypatch.setattr(FashionMNIST, "resources", resources)
        try:
            found = import_dataset("fashion-mnist", None, [], tmp_path / "store")
        finally:
            server.shutdown()
    assert found["classes"] == ["T-shirt/top", "Trouser", "Ankle boot"]
    assert found["splits"] == {"train": 3, "test": 3}


@pytest.mark.parametrize("server", ["refuses", "never answers"])
def test_a_failed_download_says_so(tmp_path, monkeypatch, server):
    monkeypatch.setattr(builtin, "TIMEOUT_SECONDS", 0.2)
    with create_server(("127.0.0.1", 0)) as listener:
        mirror = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        monkeypatch.setattr(FashionMNIST, "mirrors", [mirror])
        if server == "refuses":
            listener.close()
        with pytest.raises(DataError, match="fashion-mnist could not be downloaded"):
            import_dataset("fashion-mnist", None, [], tmp_path)
    assert not list(tmp_path.iterdir())
