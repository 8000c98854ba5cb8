"""Legal but unusual headers are read, and `check` refuses what `ingest` would."""

import edfio
import mne
import numpy as np
import pytest
import wfdb
from ingest_tools import night_of, noise, physical, save_edf, scipy_db

import sominfer as si
from sominfer.cli import main
from sominfer.featurize.recording import NotARecording
from sominfer.pipeline.recordings.formats import open_recording

COUNTS = np.rint(np.c_[noise(10, size=60), noise(10, seed=1, size=60)]).astype("<i2")
LINE = "r.dat 16 {gain} 16 0 0 0 0 {label}\n"


def record(folder, first="r 2 128 1280", gain="200/mV", more="", encoding="utf-8"):
    COUNTS.tofile(folder / "r.dat")
    lines = "".join(LINE.format(gain=gain, label=label) for label in ("II", "V"))
    (folder / "r.hea").write_text(f"{first}\n{lines}{more}", encoding)
    return folder / "r.hea"


def assert_ecg_is(night, microvolts):
    assert night.masks["ecg"].all()
    np.testing.assert_allclose(night.signals["ecg"], scipy_db(microvolts, 128, 22), atol=0.1)


@pytest.mark.parametrize(
    ("header", "warning"),
    [
        ({"first": "r 2 128 0"}, None),
        ({"first": "r 2 1.28e2 1280"}, None),
        ({"first": "r.v2\t2\t1.28E+002/1000(5)\t1280 25:61:00 99/99/0000"}, None),
        ({"gain": "2E2(0)/mV"}, None),
        ({"gain": "+.2/µV", "encoding": "latin-1"}, None),
        ({"gain": "0.2/µV", "encoding": "utf-8-sig"}, None),
        ({"more": LINE.format(gain=1, label="spare")}, "announces 2 lines and has 3; 2 are used"),
        ({"more": "Age: 63\n"}, "announces 2 lines and has 3; 2 are used"),
        ({"first": "r 1 128 1280"}, "announces 1 lines and has 2; 2 are used"),
        ({"gain": "0"}, "unit: mV"),
    ],
)
def test_a_legal_wfdb_header_gives_the_planted_voltage(tmp_path, header, warning):
    night, warnings = night_of(record(tmp_path, **header))
    assert_ecg_is(night, COUNTS[:, 0] * 5.0)
    assert [warning in text for text in warnings] == ([True] if warning else [])


def test_the_advice_for_a_gain_of_0_keeps_the_voltage_and_ends_the_warning(tmp_path):
    night, warnings = night_of(record(tmp_path, gain="0"), ecg={"label": "II", "unit": "mV"})
    assert_ecg_is(night, COUNTS[:, 0] * 5.0)
    assert not warnings


def test_a_lead_with_a_gain_comes_before_one_without(tmp_path):
    header = record(tmp_path)
    header.write_text(header.read_text().replace("200/mV", "0", 1))
    assert_ecg_is(night_of(header)[0], COUNTS[:, 1] * 5.0)


@pytest.mark.parametrize("fmt", ["16", "24", "32", "80", "212", "508", "516", "524"])
@pytest.mark.parametrize("length", [" 1279", " 0"])
def test_each_format_gives_back_what_wfdb_wrote(tmp_path, fmt, length):
    folder = tmp_path / "a [copy]*"
    folder.mkdir()
    counts = COUNTS[:1279, :1].astype(int) // 2
    wfdb.wrsamp(
        "r", 128, ["mV"], ["II"], d_signal=counts, fmt=[fmt], adc_gain=[50], baseline=[7],
        write_dir=str(folder),
    )  # fmt: skip
    header = folder / "r.hea"
    header.write_text(header.read_text().replace(" 1279", length, 1))
    np.testing.assert_array_equal(physical(open_recording(header), 0), (counts[:, 0] - 7) / 50)


def test_differences_are_summed_from_the_first_value_wherever_reading_starts(tmp_path):
    steps = (COUNTS[:, 0] // 4).astype("i1")
    steps.tofile(tmp_path / "r.dat")
    (tmp_path / "r.hea").write_text("r 1 128 1280\nr.dat 8 10 12 0 33 0 0 II\n")
    [found] = open_recording(tmp_path / "r.hea").read([0], 4, 6)
    np.testing.assert_array_equal(found, (33 + steps.cumsum())[512:768] / 10)


def cut_flac(folder):
    wfdb.wrsamp(
        "r", 128, ["mV"], ["II"], d_signal=np.tile(COUNTS[:, :1], (9, 1)), fmt=["516"],
        adc_gain=[200], baseline=[0], write_dir=str(folder),
    )  # fmt: skip
    (folder / "r.dat").write_bytes((folder / "r.dat").read_bytes()[:8000])


def folder_for_samples(folder):
    record(folder, "r 2 128 128")
    (folder / "r.dat").unlink()
    (folder / "r.dat").mkdir()


def cut_fif(folder):
    info = mne.create_info(["EEG"], 128, "eeg")
    raw = mne.io.RawArray(noise(60)[None] / 1e6, info, verbose="error")
    raw.save(file := folder / "r_raw.fif", verbose="error")
    file.write_bytes(file.read_bytes()[:20_000])


def records_out_of_order(folder):
    signal = edfio.EdfSignal(noise(5), 128, label="EEG", physical_dimension="uV")
    content = edfio.Edf([signal], annotations=[]).to_bytes().replace(b"EDF+C", b"EDF+D")
    content = content.replace(b"+4\x14\x14", b"+9\x14\x14").replace(b"+2\x14\x14", b"+0\x14\x14")
    (folder / "r.edf").write_bytes(content)


@pytest.mark.parametrize("write", [cut_flac, folder_for_samples, cut_fif, records_out_of_order])
def test_check_refuses_what_ingest_refuses(tmp_path, write, capsys):
    write(tmp_path)
    assert main(["check", str(tmp_path)]) != 0
    assert "0 recordings would be stored" in capsys.readouterr().out
    with pytest.raises(si.SominferError):
        night_of(next(file for file in tmp_path.iterdir() if file.suffix != ".dat"))


def test_the_unit_nv_is_no_value_and_a_scale_can_be_stated(tmp_path):
    file = save_edf(tmp_path / "n.edf", 128, reach=8, unit="NV", C4A1=noise(10) / 50)
    with pytest.raises(si.SominferError, match=r'"NV" means no value.*unit: 100 uV'):
        night_of(file)
    night, warnings = night_of(file, eeg={"label": "C4A1", "unit": "50 uV"})
    assert np.median(np.abs(night.signals["eeg"] - scipy_db(noise(10), 128, 64))) < 0.02
    assert not warnings


@pytest.mark.parametrize("unit", ["nV", "NV"])
def test_real_nanovolts_are_still_read(tmp_path, unit):
    file = save_edf(tmp_path / "n.edf", 128, reach=5e5, unit=unit, EEG=noise(10) * 1000)
    found = night_of(file)[0].signals["eeg"]
    assert np.median(np.abs(found - scipy_db(noise(10), 128, 64))) < 0.02


def test_beyond_the_headers_range_only_a_plateau_is_clipping(tmp_path):
    waves = 300 * np.sin(2 * np.pi * np.arange(1280) / 128) + noise(10, size=5)
    waves[640:] = waves[640:].clip(-200, 200)
    np.rint(waves).astype("<i2").tofile(tmp_path / "r.dat")
    (tmp_path / "r.hea").write_text("r 1 128 1280\nr.dat 16 1/uV 8 0 0 0 0 EEG\n")
    night, warnings = night_of(tmp_path / "r.hea")
    assert night.masks["eeg"][0].tolist() == [True] * 5 + [False] * 5
    assert any("beyond the range" in text for text in warnings)


def test_a_cpap_machines_events_are_annotations_and_not_damage(shared):
    files = list(shared.glob("data/cpap-nights/*/*/*_EVE.edf"))
    assert len(files) == 3
    for file in files:
        with pytest.raises(NotARecording, match="annotations only"):
            open_recording(file)


def test_a_cpap_machines_daily_summary_is_not_damage(tmp_path):
    days = edfio.EdfSignal(np.arange(30.0), 1, label="AHI")
    content = bytearray(edfio.Edf([days]).to_bytes())
    content[244:252] = b"86400   "
    (tmp_path / "STR.edf").write_bytes(content)
    with pytest.raises(NotARecording, match="each epoch or day"):
        open_recording(tmp_path / "STR.edf")
