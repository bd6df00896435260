"""Every address here is a server that the test starts on 127.0.0.1."""

import hashlib
import random
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pipeline import run_all

from oneshot_fl.data import download as module
from oneshot_fl.data.catalog import OfficialFiles
from oneshot_fl.data.download import download
from oneshot_fl.errors import UserError
from oneshot_fl.store.results import Result

from . import writers
from .writers import ERROR_PAGE, assert_same, cut, prepared


class Mirror(BaseHTTPRequestHandler):
    """The first part of the address says how to misbehave."""

    def do_GET(self):
        _, behaviour, file = self.path.split("/")
        self.server.requested.append(file)
        content = ERROR_PAGE if behaviour == "page" else self.server.files[file]
        if behaviour == "gone":
            self.send_error(404)
            return
        if behaviour in ("ranges", "ranges_then_down"):
            self.send_a_third(content, goes_down=behaviour != "ranges")
            return
        self.send_response(200)
        if behaviour != "unannounced_cut":
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content if behaviour in ("good", "page") else content[:20])
        if behaviour == "stall":
            self.server.finished.wait(5)

    def send_a_third(self, content, goes_down):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        if start >= len(content) or (start and goes_down):
            self.send_error(503 if goes_down else 416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.server.sent += self.wfile.write(content[start : start + len(content) // 3])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(module, "OFFICIAL_FILES", {})
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.stored = writers.write_idx(tmp_path / "served")
        server.files = {file.name: file.read_bytes() for file in (tmp_path / "served").iterdir()}
        server.requested, server.finished, server.sent = [], threading.Event(), 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


def offer(server, *behaviours, port=None):
    mirrors = tuple(f"http://127.0.0.1:{port or server.server_port}/{way}/" for way in behaviours)
    md5s = {file: hashlib.md5(content).hexdigest() for file, content in server.files.items()}
    module.OFFICIAL_FILES["mnist"] = OfficialFiles("idx", mirrors, md5s)


def test_a_later_mirror_makes_up_for_broken_ones(server, tmp_path):
    offer(server, "gone", "page", "cut", "good")
    download("mnist", tmp_path / "new")
    assert_same(prepared("mnist", tmp_path / "new")[0], server.stored)
    assert {file.name for file in (tmp_path / "new").iterdir()} == set(server.files)


@pytest.fixture
def large(server):
    """One file, whose thirds are whole chunks."""
    server.files = {"large": random.Random(0).randbytes(3 * module.CHUNK_BYTES)}
    return server.files["large"]


def test_a_cut_download_carries_on_within_a_run_and_in_the_next(server, large, tmp_path):
    offer(server, "ranges_then_down")
    with pytest.raises(UserError, match="503"):
        download("mnist", tmp_path / "new")
    assert not (tmp_path / "new/large").exists()
    offer(server, "ranges")
    download("mnist", tmp_path / "new")
    assert {f.name: f.read_bytes() for f in (tmp_path / "new").iterdir()} == {"large": large}
    assert server.sent == len(large)


@pytest.mark.parametrize("mirror", ["ranges", "good"])  # the latter ignores ranges
@pytest.mark.parametrize("left", ["wrong", "too long", "whole"])
def test_whatever_an_earlier_run_left_ends_in_the_right_file(server, large, tmp_path, mirror, left):
    parts = {"wrong": bytes(module.CHUNK_BYTES), "too long": large + b"!", "whole": large}
    (tmp_path / ".large.partial").write_bytes(parts[left])
    offer(server, mirror)
    download("mnist", tmp_path)
    assert (tmp_path / "large").read_bytes() == large
    assert not (tmp_path / ".large.partial").exists()


def test_a_plan_trains_on_what_it_downloads(server, tmp_path):
    offer(server, "good")
    whole = {"dataset": "mnist", "train_size": None, "test_size": None, "clients": 1}
    fetch, dataset, *_, result = run_all(tmp_path, {"methods": ["average"]}, **whole).jobs()
    assert (fetch.rule, sorted(server.requested)) == ("download_dataset", sorted(server.files))
    assert_same(Result(dataset.result).under(""), server.stored)
    assert Result(result.result).info["test_size"] == len(server.stored["test_labels"])


def test_only_invalid_files_are_fetched_again(server, tmp_path):
    offer(server, "good")
    folder = tmp_path / "served"
    cut(folder / "train-images-idx3-ubyte.gz")
    (folder / "t10k-labels-idx1-ubyte.gz").write_bytes(ERROR_PAGE)
    download("mnist", folder)
    assert sorted(server.requested) == ["t10k-labels-idx1-ubyte.gz", "train-images-idx3-ubyte.gz"]
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == server.files


@pytest.mark.parametrize(
    ("behaviour", "message"),
    [
        ("gone", "404 Client Error"),
        ("page", "MD5 hash .* does not match"),
        ("cut", r"20 bytes read, \d+ more expected"),
        ("unannounced_cut", "MD5 hash .* does not match"),
        ("stall", "timed out"),
    ],
)
def test_a_bad_answer_is_named_and_none_of_it_is_kept(
    server, tmp_path, monkeypatch, behaviour, message
):
    if behaviour == "stall":
        monkeypatch.setattr(module, "TIMEOUT_SECONDS", 0.2)
    offer(server, behaviour)
    with pytest.raises(UserError, match=message):
        download("mnist", tmp_path / "new")
    assert not any(file.stat().st_size for file in (tmp_path / "new").iterdir())


def test_an_unreachable_host_points_to_the_path_setting(server, tmp_path):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        offer(server, "good", port=not_listening.getsockname()[1])
        with pytest.raises(UserError, match=r"(?s)Connection refused.*datasets\.mnist\.path"):
            download("mnist", tmp_path / "new")


def test_a_folder_that_cannot_be_made_is_not_blamed_on_the_host(server, tmp_path):
    offer(server, "good")
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot be stored"):
        download("mnist", tmp_path / "file")


def test_a_name_of_ones_own_cannot_be_downloaded(tmp_path):
    with pytest.raises(UserError, match=r"Set datasets\.pets\.path"):
        download("pets", tmp_path)
