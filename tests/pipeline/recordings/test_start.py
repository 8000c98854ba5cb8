from datetime import UTC, date, datetime, time

import edfio
import mne
import numpy as np
import pytest
import wfdb
from hypothesis import given
from hypothesis import strategies as st

from sominfer.errors import SominferError
from sominfer.featurize.recording import NotARecording
from sominfer.pipeline.recordings.clock import edf_start, wfdb_start
from sominfer.pipeline.recordings.formats import open_recording


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (("", "31.12.85", "22.05.09"), datetime(1985, 12, 31, 22, 5, 9)),
        (("", "31.12.84", "22:05:09"), datetime(2084, 12, 31, 22, 5, 9)),
        (("", "2/ 3/04", "8- 5- 9"), datetime(2004, 3, 2, 8, 5, 9)),
        (("Startdate 02-MAR-2090 X", "02.03.yy", "22.00.00"), datetime(2090, 3, 2, 22)),
        (("Startdate 31-FEB-2020 X", "02.03.20", "22.00.00"), datetime(2020, 3, 2, 22)),
        (("Startdate X X X X", "01.01.85", "22.00.00"), datetime(1985, 1, 1, 22)),
        (("", "00.00.00", "22.00.00"), datetime(1985, 1, 1, 22)),
        (("", "02.03.20", "25.00.00"), None),
        (("", "", ""), None),
    ],
)
def test_an_edf_start_keeps_its_time_whatever_its_date(fields, expected):
    assert edf_start(*fields) == expected


@given(*[st.text("0123456789.:/ ²x", max_size=10)] * 2)
def test_no_date_or_time_is_an_error(day, clock):
    for start in (edf_start("", day, clock), wfdb_start(clock, day)):
        assert start is None or start.tzinfo is None


def test_an_edf_starts_at_its_first_record(tmp_path):
    edfio.Edf(
        [edfio.EdfSignal(np.arange(10.0), 1)],
        recording=edfio.Recording(startdate=date(2021, 5, 6)),
        starttime=time(23, 59, 59, 250000),
        annotations=[edfio.EdfAnnotation(1, None, "lights off")],
    ).write(tmp_path / "n.edf")
    recording = open_recording(tmp_path / "n.edf")
    assert recording.start == datetime(2021, 5, 6, 23, 59, 59, 250000)
    assert recording.annotated == ((tmp_path / "n.edf", 0),)


def test_real_edf_files_start_when_mne_says(shared):
    files = [*shared.glob("data/psg-samples/**/*.[eb]df"), *shared.glob("data/cpap*/*/*11/*P.edf")]
    files = [file for file in files if "Hypnogram" not in file.name]
    assert len(files) > 5
    for file in files:
        expected = mne.io.read_raw(file, verbose="error").info["meas_date"].replace(tzinfo=None)
        assert open_recording(file).start.replace(microsecond=0) == expected, file


@pytest.mark.parametrize(
    ("base", "expected"),
    [
        ({}, None),
        ({"base_time": time(8, 6, 4, 500000)}, datetime(1985, 1, 1, 8, 6, 4, 500000)),
        ({"base_time": time(23), "base_date": date(1994, 10, 2)}, datetime(1994, 10, 2, 23)),
    ],
)
def test_a_wfdb_record_starts_at_its_base_time(tmp_path, base, expected):
    samples = np.arange(200.0)[:, None]
    wfdb.wrsamp("n", 100, ["mV"], ["ECG"], samples, fmt=["16"], write_dir=str(tmp_path), **base)
    assert open_recording(tmp_path / "n.hea").start == expected


def test_a_cropped_raw_counts_from_its_first_sample():
    raw = mne.io.RawArray(np.zeros((1, 6000)), mne.create_info(["C4"], 100, "eeg"), verbose="error")
    assert open_recording(raw).start is None
    raw.set_meas_date(datetime(2020, 1, 1, 22, tzinfo=UTC))
    raw.set_annotations(mne.Annotations([30], [5], ["arousal"]))
    recording = open_recording(raw.crop(10))
    assert recording.start == datetime(2020, 1, 1, 22, 0, 10)
    assert recording.notes == ((20, 5, "arousal"),)


def test_resmeds_event_files_are_annotations_and_its_bare_header_is_called_that(shared):
    folder = shared / "data/cpap-nights/DATALOG"
    events = list(folder.glob("*/*_EVE.edf"))
    assert len(events) == 3
    for file in events:
        with pytest.raises(NotARecording, match="annotations only"):
            open_recording(file)
    with pytest.raises(SominferError, match=r"BRP\.edf: holds a header and no samples"):
        open_recording(list(folder.glob("20260207/*")))
