"""Features that other software would compute differently are never called "reused"."""

import os
import subprocess
import sys

import pytest
from ingest_tools import contents, copy_of_sominfer, recordings

import sominfer as si

pytestmark = pytest.mark.slow

INVERTED = """
import soxr
class Inverted(soxr.ResampleStream):
    def resample_chunk(self, *given, **named):
        return -super().resample_chunk(*given, **named)
soxr.ResampleStream = Inverted
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "edf").mkdir()
    recordings(tmp_path / "edf", 1)
    assert si.ingest(tmp_path / "edf", tmp_path / "store").new == ["n0"]
    return tmp_path / "edf"


def test_changed_feature_code_is_run_though_the_version_is_the_same(source, tmp_path):
    package, before = copy_of_sominfer(tmp_path), contents(tmp_path / "store")
    with (package / "featurize/extract.py").open("a") as file:
        file.write(INVERTED)
    command = [sys.executable, "-m", "sominfer", "ingest", source, "--out", "store"]
    assert "1 new, 0 reused" in subprocess.check_output(command, cwd=tmp_path, text=True)
    assert contents(tmp_path / "store") != before


def test_an_upgraded_library_is_run(source, tmp_path, monkeypatch, worker_processes):
    (tmp_path / "sitecustomize.py").write_text(INVERTED)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert si.ingest(source, tmp_path / "store", workers=1).reused == ["n0"]
    (tmp_path / "upgrade/soxr-99.dist-info").mkdir(parents=True)
    (tmp_path / "upgrade/soxr-99.dist-info/METADATA").write_text("Name: soxr\nVersion: 99\n")
    monkeypatch.syspath_prepend(tmp_path / "upgrade")
    assert si.ingest(source, tmp_path / "store", workers=1).new == ["n0"]
