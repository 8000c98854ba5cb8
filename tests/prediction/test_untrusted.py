"""A model's folder is data: it is checked, runs no code, fetches nothing and allocates little."""

import hashlib
import itertools
import json
import re
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import sominfer as si
from sominfer.cli import main

RELEASED = Path(__file__).parents[1] / "formats/1/models/npn-patch"
# It leaves a mark when it is imported.
PLUG_IN = """
from pathlib import Path
Path("ran").touch()
"""


@pytest.fixture
def shared_model(tmp_path, monkeypatch):
    """A released model in the folder `shared`, below a current folder that Python imports from."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield Path(shutil.copytree(RELEASED, "shared"))
    for name in [name for name in sys.modules if name.split(".")[0] in ("shared", "marker")]:
        del sys.modules[name]


def edit(folder, change):
    """As its sender could: the checksum is made to fit."""
    saved = json.loads((folder / "model.json").read_text())
    change(saved)
    if saved.pop("manifest_sha256", None):
        saved["manifest_sha256"] = hashlib.sha256(json.dumps(saved).encode()).hexdigest()
    (folder / "model.json").write_text(json.dumps(saved))


def plant(folder, file, encoder):
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    (folder / file).write_text(PLUG_IN)
    edit(folder, lambda saved: saved["architecture"].update(encoder=encoder))


@pytest.mark.parametrize(
    ("file", "encoder"),
    [
        ("marker.py", "shared.marker:E"),
        ("__init__.py", "shared:E"),
        ("__init__.py", "shared.absent:E"),
        ("a/b/marker.py", "shared.a.b.marker:E"),
    ],
)
def test_no_code_is_run_from_a_models_folder(shared_model, file, encoder):
    plant(shared_model, file, encoder)
    Path("alias").symlink_to("shared")
    for spelling in ("shared", "alias", shared_model.absolute()):
        with pytest.raises(si.SominferError, match="would run"):
            si.load(spelling)
    assert not Path("ran").exists()


def test_nor_from_within_it_or_through_a_link(shared_model, monkeypatch):
    plant(shared_model, "../elsewhere.txt", "marker:E")
    (shared_model / "marker.py").symlink_to("../elsewhere.txt")
    monkeypatch.syspath_prepend(shared_model.absolute())
    monkeypatch.chdir(shared_model)
    with pytest.raises(si.SominferError, match="would run"):
        si.load(".")
    assert not Path("ran").exists()


def test_nor_by_the_settings_that_a_report_trains_with(shared_model):
    (shared_model / "marker.py").write_text(PLUG_IN)
    edit(shared_model, lambda s: s["training"]["plan"]["model"].update(encoder="shared.marker:E"))
    with pytest.raises(si.SominferError, match="would run"):
        si.load("shared")


@pytest.mark.parametrize("way", ["argument", "variable", "installed"])
def test_code_that_is_trusted_or_installed_is_imported(shared_model, monkeypatch, way):
    if way == "installed":
        plant(shared_model, "../marker.py", "marker:E")
    else:
        plant(shared_model, "marker.py", "shared.marker:E")
    monkeypatch.setenv("SOMINFER_TRUSTED", "shared" if way == "variable" else "another")
    with pytest.raises(si.SominferError, match="has no attribute 'E'"):
        si.load("shared", trust=way == "argument")
    assert Path("ran").exists()


@pytest.mark.parametrize("factor", ["npn", "tggm"])
def test_sizes_beyond_the_weights_are_refused_before_they_are_allocated(shared_model, factor):
    edit(shared_model, lambda saved: saved["architecture"].update(hidden=[4096] * 8, factor=factor))
    with (
        torch.profiler.profile(profile_memory=True) as profile,
        pytest.raises(si.SominferError, match="need far more than"),
    ):
        si.load("shared")
    assert sum(max(0, event.self_cpu_memory_usage) for event in profile.events()) < 2**26


def test_a_report_fetches_no_address_that_the_model_names(shared_model, capsys):
    Path("t.csv").write_text("id\n1\n")
    remote = {"table": "t.csv", "id": "id", "signals": "memory://store", "variables": ["age"]}
    edit(shared_model, lambda s: s["training"].update(experiment=remote, saved_in=str(Path.cwd())))
    assert main(["evaluate", "shared", "--out", "report"]) == 2
    assert "memory://store, which is not fetched unasked" in capsys.readouterr().err


def test_any_changed_digit_in_model_json_is_noticed(trained_folder, tmp_path):
    folder = Path(shutil.copytree(trained_folder, tmp_path / "model"))
    text = (folder / "model.json").read_text()
    digits = [found.start() for found in re.finditer(r"(?<=[ .])[1-8]", text)]
    for at in digits[:: len(digits) // 40]:
        changed = "1" if text[at] != "1" else "2"
        (folder / "model.json").write_text(text[:at] + changed + text[at + 1 :])
        with pytest.raises(si.SominferError, match="checksum differs"):
            si.load(folder)
    (folder / "model.json").write_text(text, newline="\r\n")
    assert repr(si.load(folder)) == repr(si.load(trained_folder))


def test_a_kill_while_saving_over_a_model_leaves_one_of_the_two(trained, tmp_path, killed_at):
    old, found = si.load(RELEASED), []
    for step in itertools.count():
        folder = shutil.copytree(RELEASED, tmp_path / str(step))
        was_killed = killed_at(step, partial(trained.save, overwrite=True), folder)
        found.append(repr(si.load(folder)))
        if not was_killed:
            break
    assert [key for key, _ in itertools.groupby(found)] == [repr(old), repr(trained)]
