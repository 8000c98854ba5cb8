"""Fetching, from a PhysioNet look-alike on the loopback interface."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sominfer.cli import main
from sominfer.errors import SominferError
from sominfer.pipeline.cohort.fetch import fetch

FILES = {"a.edf": b"A" * 90_000, "sub/b.dat": bytes(range(256)) * 400, "c.csv": b"id\na\n"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.removeprefix("/demo/1.0.0/")
        if name not in self.server.files:
            return self.send_error(self.server.refusal)
        mishap = self.server.mishaps[name].pop() if self.server.mishaps.get(name) else None
        if mishap == "busy":
            return self.send_error(503)
        if mishap == "silent":
            return self.server.over.wait(5)
        whole = self.server.files[name]
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start = int(asked[1]) if asked else 0
        if start >= len(whole):
            return self.send_error(416)
        body = whole[start : int(asked[2]) + 1] if asked and asked[2] else whole[start:]
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(whole)}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Accept-Ranges", "bytes")
        self.end_headers()
        if self.command == "GET":
            self.server.sent.append((name, start))
            is_cut = name == self.server.cut or mishap == "cut"
            self.wfile.write(body[: len(body) // 2] if is_cut else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def published(files):
    sums = "".join(f"{hashlib.sha256(c).hexdigest()} {name}\n" for name, c in files.items())
    return {**files, "SHA256SUMS.txt": sums.encode()}


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = published(FILES)
        server.mishaps, server.over = {}, threading.Event()
        monkeypatch.setattr("sominfer.pipeline.cohort.fetch.RETRY.backoff_factor", 0)
        server.sent, server.cut, server.refusal = [], None, 404
        monkeypatch.setenv("SOMINFER_PHYSIONET_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


def held(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def test_a_cohort_is_fetched_once(server, tmp_path, capsys):
    (tmp_path / "demo.yaml").write_text("source: data\nphysionet: demo/1.0.0\n")
    assert main(["fetch", str(tmp_path / "demo.yaml")]) == 0
    assert held(tmp_path / "data") == FILES
    server.sent.clear()
    assert main(["fetch", str(tmp_path / "demo.yaml")]) == 0
    assert server.sent == [("SHA256SUMS.txt", 0)]
    assert "0 downloaded, 3 already there" in capsys.readouterr().out


def test_a_dropped_connection_leaves_no_half_file_and_a_rerun_finishes(server, tmp_path):
    server.cut = "sub/b.dat"
    with pytest.raises(SominferError, match=r"sub/b.dat.*again"):
        fetch("demo/1.0.0", tmp_path)
    assert not (tmp_path / "sub/b.dat").exists()
    server.cut, server.sent = None, []
    fetch("demo/1.0.0", tmp_path)
    assert held(tmp_path) == FILES
    assert ("a.edf", 0) not in server.sent


def test_a_reply_that_breaks_off_is_continued(server, tmp_path):
    files = {"long.edf": bytes(range(256)) * 1024}
    server.files, server.mishaps = published(files), {"long.edf": ["cut"]}
    fetch("demo/1.0.0", tmp_path)
    assert held(tmp_path) == files
    assert server.sent[1:] == [("long.edf", 0), ("long.edf", 2**17)]


def test_only_the_rest_of_a_half_written_file_is_asked_for(server, tmp_path):
    (tmp_path / ".fetching/sub").mkdir(parents=True)
    (tmp_path / ".fetching/sub/b.dat").write_bytes(FILES["sub/b.dat"][:70_000])
    fetch("demo/1.0.0", tmp_path)
    assert held(tmp_path) == FILES
    assert [start for name, start in server.sent if name == "sub/b.dat"] == [70_000]


def test_a_file_that_was_whole_but_not_yet_in_place_is_kept(server, tmp_path):
    (tmp_path / ".fetching").mkdir()
    (tmp_path / ".fetching/a.edf").write_bytes(FILES["a.edf"])
    fetch("demo/1.0.0", tmp_path)
    assert held(tmp_path) == FILES
    assert "a.edf" not in dict(server.sent)


def test_a_busy_or_silent_server_is_asked_again(server, tmp_path, monkeypatch):
    monkeypatch.setattr("sominfer.pipeline.cohort.fetch.TIMEOUT_S", 0.5)
    server.mishaps = {"SHA256SUMS.txt": ["busy"], "a.edf": ["busy", "silent"]}
    fetch("demo/1.0.0", tmp_path)
    assert held(tmp_path) == FILES


def test_a_server_that_stays_silent_ends_the_fetch(server, tmp_path, monkeypatch):
    monkeypatch.setattr("sominfer.pipeline.cohort.fetch.TIMEOUT_S", 0.05)
    server.mishaps = {"SHA256SUMS.txt": ["silent"] * 4}
    with pytest.raises(SominferError, match=r"timed out.*again"):
        fetch("demo/1.0.0", tmp_path)


def test_files_chooses_the_recordings_and_what_they_need(server, tmp_path):
    needed = {
        "x/r1.hea": b"r1/1 1 100 9\nseg 9\n",
        "x/seg.hea": b"seg 1 100 9\nsamples.dat 16\n",
        "x/samples.dat": bytes(18),
        "x/r1.apn": b"events",
        "labels.csv": b"id\nr1\n",
    }
    unwanted = {"x/r1n.hea": b"r1n 1\nr1n.dat 16\n", "x/r1n.dat": b"00", "other.edf": b"0"}
    server.files = published(needed | unwanted)
    (tmp_path / "demo.yaml").write_text("source: data\nphysionet: demo/1.0.0\nfiles: r?.hea\n")
    assert main(["fetch", str(tmp_path / "demo.yaml")]) == 0
    assert held(tmp_path / "data") == needed
    with pytest.raises(SominferError, match=r"no file matches files: \*.bdf"):
        fetch("demo/1.0.0", tmp_path / "data", ["*.bdf"])


def test_a_file_with_a_wrong_checksum_is_not_kept(server, tmp_path):
    server.files["a.edf"] = b"B" * 90_000
    with pytest.raises(SominferError, match=r"a.edf arrived with a wrong checksum"):
        fetch("demo/1.0.0", tmp_path)
    assert not list(tmp_path.rglob("a.edf"))


def test_a_file_that_the_user_edited_is_never_overwritten(tmp_path):
    (tmp_path / "c.csv").write_text("mine")
    with pytest.raises(SominferError, match=r"c.csv: differs"):
        fetch("demo/1.0.0", tmp_path)
    assert (tmp_path / "c.csv").read_text() == "mine"


def test_nothing_is_written_outside_the_folder(server, tmp_path):
    server.files["SHA256SUMS.txt"] = b"0" * 64 + b" ../outside\n"
    with pytest.raises(SominferError, match="inside the database"):
        fetch("demo/1.0.0", tmp_path / "data")


@pytest.mark.parametrize(
    ("database", "status", "remedy"),
    [
        ("demo", 404, "NAME/VERSION"),
        ("demo/2.0", 404, "name and version"),
        ("shut/1", 403, "login"),
    ],
)
def test_a_database_that_cannot_be_had_gets_its_remedy(server, tmp_path, database, status, remedy):
    server.refusal = status
    with pytest.raises(SominferError, match=remedy):
        fetch(database, tmp_path)
