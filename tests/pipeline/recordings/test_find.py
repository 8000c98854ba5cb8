"""No file that looks like a recording is left out, or counted twice, without a word."""

import gzip
import os

import numpy as np
import pytest
from cohort_files import write_edf
from ingest_tools import noise

import sominfer as si
from sominfer.cli import main
from sominfer.pipeline.recordings.find import find_recordings
from sominfer.pipeline.store.read import FeatureStore


@pytest.fixture
def folder(tmp_path):
    write_edf(tmp_path / "rec/P01.edf", seconds=2)
    return tmp_path / "rec"


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("P02.edf.gz", "Unpack"),
        ("site/P02.EDF.bz2", "Unpack"),
        ("P02.edfz", "Unpack"),
        ("more nights.zip", "Unpack"),
        ("P02.edf.crdownload", "Finish the download"),
        (".P02.edf.icloud", "Finish the download"),
        (".P02.edf", "leading dot"),
        ("P02", "Rename to .edf"),
        ("P02.edf.bak", "Rename to .edf"),
        ("P02/C4.ebm", "Export as EDF"),
        ("P02.EEG", "Export as EDF"),
        ("P02.dat", "no header"),
    ],
)
def test_a_file_that_is_not_read_is_named_until_it_is_excluded(folder, name, remedy):
    file = folder / name
    file.parent.mkdir(exist_ok=True)
    file.write_bytes((folder / "P01.edf").read_bytes() if "Rename" in remedy else b"1234")
    found = find_recordings([folder])
    [warning] = found.warnings
    assert list(found.recordings) == ["P01"] and file.name in warning and remedy in warning
    assert not find_recordings([folder], exclude=[name]).warnings


def test_check_and_ingest_both_say_so(folder, capsys):
    (folder / "P02.edf.gz").write_bytes(gzip.compress((folder / "P01.edf").read_bytes()))
    assert main(["check", str(folder)]) == 0
    assert "P02.edf.gz" in capsys.readouterr().out
    with pytest.warns(si.SominferWarning, match="P02.edf.gz"):
        si.ingest(folder, out=folder.parent / "store", workers=1)
    assert find_recordings([folder], files=["*.edf"]).warnings
    assert not find_recordings([folder], files=["P01*"]).warnings
    (folder / "P01.edf").unlink()
    with pytest.raises(si.SominferError, match=r"P02.edf.gz.*Unpack"):
        find_recordings([folder])


def test_check_refuses_a_name_that_the_store_does(folder, capsys):
    write_edf(folder / "__P02.edf", seconds=2)
    assert main(["check", str(folder)]) == 1
    assert 'does not allow the name "__P02"' in capsys.readouterr().out


def test_what_usually_lies_beside_recordings_gets_no_warning(folder):
    beside = "._P01.edf .DS_Store P01.edf.xml P01.edf.md5 labels.csv.gz RECORDS a.dat b.eeg b.vmrk"
    for name in beside.split():
        (folder / name).write_text("0")
    (folder / "r.hea").write_text("r 1 100\na.dat 16\n")
    (folder / "renamed.vhdr").write_text("DataFile=b.eeg\n")
    os.mkfifo(folder / "pipe")
    assert not find_recordings([folder]).warnings


@pytest.mark.parametrize(
    "name", ["bidmc", "ptbxl", "wfdb-zoo", "psg-samples", "epilepsy-guinea-bissau"]
)
def test_a_real_folder_gets_no_warning(shared, name):
    assert not find_recordings([shared / "data" / name]).warnings


def test_bids_copies_are_pointed_out_with_a_line_that_works(folder):
    write_edf(folder / "derivatives/clean/P01_clean.edf", seconds=2)
    [warning] = find_recordings([folder]).warnings
    found = find_recordings([folder], exclude=[warning.split('"')[1]])
    assert list(found.recordings) == ["P01"] and not found.warnings


def test_three_headers_for_one_night_are_one_recording_with_every_signal(tmp_path):
    ecg, flow = "a01.dat 16 200 12 0 0 0 0 ECG\n", "a01r.dat 16 200 12 0 0 0 0 Flow\n"
    for name, lines in {"a01": [ecg], "a01r": [flow], "a01er": [ecg, flow]}.items():
        (tmp_path / f"{name}.hea").write_text(f"{name} {len(lines)} 128 1280\n{''.join(lines)}")
    for name in ("a01", "a01r"):
        np.rint(noise(10, size=60)).astype("<i2").tofile(tmp_path / f"{name}.dat")
    done = si.ingest(tmp_path, out=tmp_path / "store.zarr", workers=1)
    entries = FeatureStore(done).entries
    assert list(entries) == ["a01"]
    assert {"ecg", "breathing"} <= set(entries["a01"].modalities)
    assert all("a01er.hea" in reason for reason in done.skipped.values()) and done.skipped


def test_an_id_may_be_the_whole_name_of_a_file_in_any_format(tmp_path, capsys):
    names = ["a.edf", "b.vhdr", "c.fif", "d.fif.gz", "e.SET", "f.gdf"]
    write_edf(tmp_path / "rec/a.edf", seconds=2)
    for name in names[1:]:
        (tmp_path / "rec" / name).write_text("unreadable, but found")
    (tmp_path / "labels.csv").write_text("file,age\n" + "".join(f"{n},50\n" for n in names))
    (tmp_path / "c.yaml").write_text("source: rec\nlabels: {table: labels.csv, id: file}\n")
    main(["check", str(tmp_path / "c.yaml")])
    assert "matched: 6 recordings" in capsys.readouterr().out
