import os
import shutil
import subprocess
import sys
from dataclasses import asdict

import fsspec
import numpy as np
import pytest
import zarr
from cohort_files import write_edf
from ingest_tools import contents, night_of, recordings

import sominfer as si
from sominfer.cli import main
from sominfer.pipeline.store.read import FeatureStore

PAPER = ["eeg", "ecg", "breathing"]


@pytest.fixture
def source(tmp_path):
    return recordings(tmp_path / "edf")


@pytest.fixture
def store(source, tmp_path):
    return si.ingest(source, out=tmp_path / "store.zarr").store


def test_plain_zarr_reads_the_store_of_the_contract(source, tmp_path):
    write_edf(source / "only-ecg.edf", {"ECG": "mV"}, seed=9)
    store = si.ingest(source, out=tmp_path / "store", modalities=PAPER).store
    group = zarr.open_group(store, mode="r")
    assert group.metadata.zarr_format == 3
    assert sorted(group) == ["n0", "n1", "n2", "n3", "only-ecg"]
    assert sorted(group["only-ecg"]) == ["ecg", "mask"]
    shapes = {name: array.shape for name, array in group["n0"].arrays()}
    assert shapes == {"eeg": (64, 20), "ecg": (22, 20), "breathing": (3, 200), "mask": (5, 20)}
    for name, expected in night_of(source / "n0.edf")[0].signals.items():
        np.testing.assert_array_equal(group["n0"][name][:], expected)
    assert group["n0"]["mask"][:].all(1).tolist() == [True, True, True, False, False]
    assert len(contents(tmp_path / "store/n0")) <= 12


def test_an_unreadable_file_is_set_aside_and_the_rest_are_stored(source, tmp_path, capsys):
    (source / "bad.edf").write_text("<html>Please sign in</html>")
    assert main(["ingest", str(source), "--out", str(tmp_path / "store")]) == 1
    assert "bad.edf: not an EDF or BDF file" in capsys.readouterr().out
    store = FeatureStore(tmp_path / "store")
    assert (store.ids, list(store.set_aside)) == (["n0", "n1", "n2", "n3"], ["bad"])


def test_a_rerun_goes_by_content_and_equals_a_first_run(source, store, tmp_path):
    times = os.stat(source / "n1.edf")  # noqa: PTH116
    write_edf(source / "n1.edf", seed=7)
    os.utime(source / "n1.edf", ns=(times.st_atime_ns, times.st_mtime_ns))
    (source / "n2.edf").touch()
    (source / "n3.edf").unlink()
    write_edf(source / "n4.edf", seed=8)
    done = si.ingest(source, out=store)
    assert (done.new, done.reused, done.removed) == (["n1", "n4"], ["n0", "n2"], ["n3"])
    assert contents(store) == contents(si.ingest(source, out=tmp_path / "fresh").store)


def test_a_changed_recipe_ingests_again(source, store, tmp_path):
    (tmp_path / "features.yaml").write_text("eeg: {high_hz: 16}")
    (tmp_path / "c.yaml").write_text("source: edf\nfeatures: features.yaml")
    assert len(si.ingest(tmp_path / "c.yaml", out=store).new) == 4
    assert FeatureStore(store).load("n0").signals["eeg"].shape == (32, 20)


@pytest.mark.parametrize("mistake", ["absent", "empty", "other", "unreadable"])
def test_a_mistyped_source_never_empties_a_store(source, store, tmp_path, mistake):
    (tmp_path / "empty").mkdir()
    write_edf(tmp_path / "other/stranger.edf")
    (tmp_path / "unreadable").mkdir()
    (tmp_path / "unreadable/n0.edf").touch()
    before = contents(store)
    assert main(["ingest", str(tmp_path / mistake), "--out", str(store)]) == 2
    assert contents(store) == before


def test_a_folder_that_is_not_a_store_is_left_alone(source, tmp_path, capsys):
    zarr.open_group(tmp_path / "theirs").create_array("a", data=np.ones(3))
    for folder in (source, tmp_path / "theirs"):
        before = contents(folder)
        assert main(["ingest", str(source), "--out", str(folder)]) == 2
        assert "not a store" in capsys.readouterr().err
        assert contents(folder) == before


def test_one_stem_in_two_folders_is_two_recordings_and_a_copy_is_named(tmp_path):
    for site in ("a", "b"):
        write_edf(tmp_path / "edf" / site / "night.edf")
    with pytest.warns(si.SominferWarning) as caught:
        done = si.ingest(tmp_path / "edf", out=tmp_path / "store")
    assert done.new == ["a--night", "b--night"]
    assert "a--night = b--night" in str(caught[-1].message)


@pytest.mark.parametrize("damage", ["checksum", "chunk is missing"])
def test_a_damaged_recording_is_refused_and_its_remedy_works(source, store, damage):
    whole, chunk = contents(store), store / "n0/eeg/c.0.0"
    if "missing" in damage:
        chunk.unlink()
    else:
        content = bytearray(chunk.read_bytes())
        content[100] ^= 1
        chunk.write_bytes(content)
    with pytest.raises(si.SominferError, match=damage):
        FeatureStore(store).load("n0")
    shutil.rmtree(store / "n0")
    assert si.ingest(source, out=store).new == ["n0"]
    assert contents(store) == whole


def test_a_store_is_read_at_a_url(store):
    fsspec.get_mapper("memory://nights").update(contents(store))
    there, here = FeatureStore("memory://nights").load("n2"), FeatureStore(store).load("n2")
    np.testing.assert_array_equal(there.signals["eeg"], here.signals["eeg"])


def test_the_papers_arrays_need_no_heavy_import(source):
    script = (
        "import sys, sominfer.pipeline.ingest.job as t, tempfile;"
        f"recipe = t.Recipe().only({PAPER});"
        "order = t.JobSettings(recipe, t.Channels(), (), tempfile.mkdtemp(dir=sys.argv[1]));"
        "assert t.run_job(t.Job('n0', sys.argv[1] + '/n0.edf', None), order).folder;"
        "print({'torch', 'mne', 'pandas', 'scipy', 'zarr'} & sys.modules.keys())"
    )
    said = subprocess.check_output([sys.executable, "-c", script, source], text=True)
    assert said.strip() == "set()"


def test_exclude_takes_ids_and_a_typo_there_or_in_a_lead_is_warned_of(source, tmp_path):
    (tmp_path / "c.yaml").write_text(
        "source: edf\nexclude: [n0, n1.edf, n2.efd]\nchannels: {ecg: EGC, thorax: []}"
    )
    with pytest.warns(si.SominferWarning) as caught:
        assert si.ingest(tmp_path / "c.yaml").new == ["n2", "n3"]
    said = "\n".join(str(warning.message) for warning in caught)
    assert '"n2.efd" matches no file' in said
    assert "channels.ecg: no recording has a usable EGC" in said


@pytest.mark.parametrize("key", ["missing: [?]", "pattern: {id}"])
def test_unquoted_yaml_marks_get_their_remedy(tmp_path, key):
    (tmp_path / "c.yaml").write_text(f"source: edf\nlabels:\n  table: t.csv\n  id: id\n  {key}")
    with pytest.raises(si.SominferError, match="Put the text in quotes"):
        si.ingest(tmp_path / "c.yaml")


@pytest.mark.slow
def test_a_store_that_another_tool_has_rechunked_opens(store, tmp_path):
    theirs, copy = zarr.open_group(store, mode="r"), zarr.open_group(tmp_path / "copy")
    copy.attrs.update(theirs.attrs.asdict())
    for name, group in theirs.groups():
        for key, array in group.arrays():
            copy.create_array(f"{name}/{key}", data=array[...], chunks=(2, 7)[: array.ndim])
    night, expected = FeatureStore(tmp_path / "copy").load("n1"), FeatureStore(store).load("n1")
    assert "heart" in night.signals
    np.testing.assert_equal(asdict(night), asdict(expected))


def test_a_lost_mask_is_not_taken_for_a_night_with_nothing_usable(store):
    (store / "n0/mask/c.0.0").unlink()
    with pytest.raises(si.SominferError, match="n0/mask: damaged"):
        FeatureStore(store).load("n0")
