import tracemalloc

import edfio
import mne
import numpy as np
import pytest
import wfdb
from cohort_files import write_edf
from hypothesis import given
from hypothesis import strategies as st
from ingest_tools import night_of, noise, physical, save_edf, scipy_db

import sominfer as si
from sominfer.featurize.recording import NotARecording
from sominfer.pipeline.recordings.formats import open_recording
from sominfer.pipeline.recordings.units import microvolts
from sominfer.pipeline.store.read import FeatureStore


def patched(file, at, text):
    content = bytearray(file.read_bytes())
    content[at : at + len(text)] = text
    file.write_bytes(content)
    return file


@pytest.mark.slow
def test_every_real_edf_has_mnes_samples(shared):
    misread_by_mne = {"edfPlusD.edf", "zero-data-records.edf", "SC4001EC-Hypnogram.edf"}
    files = [f for f in (shared / "data").rglob("*.[eb]df") if f.name not in misread_by_mne]
    files = [f for f in files if not f.name.endswith(("_EVE.edf", "20260208_043817_BRP.edf"))]
    assert len(files) > 80
    for file in files:
        recording = open_recording(file)
        labels = [channel.label for channel in recording.channels]
        for rate in {channel.rate_hz for channel in recording.channels}:
            # MNE resamples unless it is given channels of one rate, and rewrites trigger channels.
            at = [i for i, c in enumerate(recording.channels) if c.rate_hz == rate]
            whole = mne.io.read_raw(file, stim_channel=[], verbose="error").ch_names
            assert len(whole) == len(labels), file
            others = [name for i, name in enumerate(whole) if i not in at]
            raw = mne.io.read_raw(file, stim_channel=[], exclude=others, verbose="error")
            for i, expected in zip(at, raw.get_data(), strict=True):
                channel = recording.channels[i]
                scale = (microvolts(channel.unit) or 1e6) / 1e6
                np.testing.assert_allclose(
                    physical(recording, i) * scale,
                    expected,
                    atol=1e-3 * abs(channel.gain) * scale,
                    err_msg=f"{file} {channel.label}",
                )


@pytest.mark.slow
def test_every_real_wfdb_record_has_wfdbs_samples_at_each_channels_own_rate(shared):
    files = [*(shared / "data/wfdb-zoo").rglob("*.hea"), *shared.glob("data/bidmc/bidmc??.hea")]
    assert len(files) > 60
    for file in files:
        recording = open_recording(file)
        record = wfdb.rdrecord(file.with_suffix(""), smooth_frames=False)
        indices, middle = range(record.n_sig), recording.seconds // 2
        halves = recording.read(indices, 0, middle), recording.read(indices, middle, 10**4 + 900)
        for i, expected in enumerate(record.e_p_signal):
            assert float(recording.channels[i].rate_hz) == record.fs * record.samps_per_frame[i]
            found = np.concatenate([half[i] for half in halves])
            np.testing.assert_array_equal(found, expected, err_msg=str(file))


def test_every_real_file_is_stored_or_has_its_reason(shared, tmp_path):
    folders = [shared / "data" / name for name in ("psg-samples", "edf-zoo", "wfdb-zoo")]
    with pytest.warns(si.SominferWarning):
        done = si.ingest(folders, out=tmp_path / "store", workers=1)
    entries = FeatureStore(done).entries
    for name in ("Osas2002", "nox_a1"):
        assert {"eeg", "ecg", "breathing", "spo2", "emg"} <= set(entries[name].modalities)
        assert min(entries[name].usable.values()) > 0.9
    assert entries["sleepedf_SC4001E0_5min"].labels.keys() == {
        "eeg",
        "waves",
        "airflow",
        "eog",
        "emg",
    }
    assert entries["openbci_cosleep"].usable["ecg"] == 0
    assert entries["0001"].seconds == 10800
    assert entries["edfPlusD"].seconds > 11 and entries["edfPlusD"].masked_s["ecg"]["missing"]
    assert entries["a103l"].signal_hash == entries["a103l-no-len"].signal_hash
    assert {"03700181", "v102s", "mixedsignals", "041s"} <= entries.keys()
    assert done.skipped.keys() == {"SC4001EC-Hypnogram", "041s01", "041s02"}
    assert "holds 0 s of samples" in done.set_aside.pop("zero-data-records")
    for reason in done.set_aside.values():
        assert "no channel has a known label. The file has:" in reason


def test_a_monitors_numbers_are_not_taken_for_breathing(shared):
    with pytest.raises(NotARecording, match="no waveforms"):
        open_recording(shared / "data/bidmc/bidmc01n.hea")


def test_all_25_quirks_have_their_right_outcome(bench, tmp_path):
    quirks = bench("make_quirks").quirks()
    for files in quirks.values():
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
    assert sum(map(len, quirks.values())) == 25
    clean, _ = night_of(tmp_path / "clean.edf")
    assert clean.signals["eeg"].mean(1).argmax() == 19
    warned = set()
    for name in quirks["same"]:
        night, warnings = night_of(tmp_path / name)
        warned |= {name} if warnings else set()
        for modality, expected in clean.signals.items():
            np.testing.assert_allclose(night.signals[modality], expected, atol=0.04, err_msg=name)
            assert night.masks[modality].all(), name
    assert warned == {"blank_unit.edf", "duplicate_label.edf", "truncated_last_record.edf"}

    gap, _ = night_of(tmp_path / "edf_plus_d_gap.edf")
    for mask in gap.masks.values():
        assert np.flatnonzero(~mask[0]).tolist() == list(range(60, 90))
    np.testing.assert_allclose(gap.signals["eeg"][:, 91:], clean.signals["eeg"][:, 61:], atol=0.04)

    causes = {"empty.edf": "is empty", "html.edf": "not an EDF", "claims_1e8_records.edf": "limit"}
    for name in quirks["refuse"]:
        with pytest.raises(si.SominferError, match=f"{name}: .*{causes[name]}"):
            night_of(tmp_path / name)


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        *((unit, 1) for unit in ("uV", "uv", "UV", "µV", "μV", "microV", "microvol", "[uV]")),
        *((unit, 1e3) for unit in ("mV", "mv", "MV")),
        *((unit, 1e6) for unit in ("V", "Volts")),
        *((unit, None) for unit in ("", "Ohm", "V/s", "?V", "%")),
    ],
)
def test_a_unit_is_read_in_any_spelling_or_not_at_all(unit, expected):
    assert microvolts(unit) == expected


def test_a_blank_unit_that_the_range_does_not_settle_is_refused_until_stated(tmp_path):
    file = save_edf(tmp_path / "n.edf", 128, reach=1, unit="", EEG=noise(10, size=0.02))
    with pytest.raises(si.SominferError, match="has no unit"):
        night_of(file)
    found = night_of(file, eeg={"label": "EEG", "unit": "mV"})[0].signals["eeg"]
    assert np.median(np.abs(found - scipy_db(noise(10), 128, 64))) < 0.02


@pytest.mark.parametrize("label", ["EKG_Off", "ECG Impedance", "ECG HR"])
def test_a_look_alike_is_not_an_ecg(tmp_path, label):
    file = save_edf(tmp_path / "n.edf", 128, EEG=noise(5), **{label: noise(5)})
    assert list(night_of(file)[0].signals) == ["eeg"]


@pytest.mark.parametrize(
    ("at", "text", "cause"),
    [
        (236, b"99999999", "limit is 7"),
        (236, b"600000  ", "cut short"),
        (244, b"99999999", "limit is 7"),
        (252, b"9999", "limit is 1,024"),
        (252, b"1000", "ends inside its header"),
        (256 + 3 * 216, b"99999999", "cut short"),
    ],
)
def test_a_header_that_claims_too_much_allocates_nothing(tmp_path, at, text, cause):
    write_edf(file := tmp_path / "n.edf")
    night_of(file)
    tracemalloc.start()
    with pytest.raises(si.SominferError, match=cause):
        night_of(patched(file, at, text))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


@given(at=st.integers(0, 1023), text=st.sampled_from([b"\xff\xfe", b"-1 ", b"0", b"9e9", b"    "]))
def test_a_damaged_header_is_read_or_refused_with_its_name(tmp_path_factory, at, text):
    write_edf(file := tmp_path_factory.mktemp("damaged") / "n.edf", seconds=3)
    try:
        night, _ = night_of(patched(file, at, text))
    except si.SominferError as error:
        assert str(error).startswith(str(file))
    else:
        assert all(np.isfinite(values).all() for values in night.signals.values())


def test_records_longer_than_a_block_are_read_whole(tmp_path):
    signals = [edfio.EdfSignal(noise(1200, 512, seed), 512, label="EEG") for seed in (0, 1)]
    edfio.Edf(signals, data_record_duration=600).write(tmp_path / "n.edf")
    found = physical(open_recording(tmp_path / "n.edf"), 1)
    np.testing.assert_allclose(found, signals[1].data, atol=1e-9)


def write_wfdb(folder, name, millivolts, fmt="16"):
    wfdb.wrsamp(
        name, 128, ["mV"], ["ECG"], millivolts[:, None], fmt=[fmt], adc_gain=[500], baseline=[0],
        write_dir=str(folder),
    )  # fmt: skip
    return folder / f"{name}.hea"


@pytest.mark.parametrize("fmt", ["16", "212"])
def test_invalid_wfdb_samples_are_masked(tmp_path, fmt):
    samples = noise(20, size=0.3).round(2)
    expected = scipy_db(1000 * samples, 128, 22)
    samples[5 * 128 + 3] = np.nan
    night, _ = night_of(write_wfdb(tmp_path, "r", samples, fmt))
    assert np.flatnonzero(~night.masks["ecg"]).tolist() == [5]
    np.testing.assert_allclose(night.signals["ecg"][:, 7:], expected[:, 7:], atol=0.1)


def test_a_gap_between_wfdb_segments_keeps_its_place(tmp_path):
    for name in "ab":
        write_wfdb(tmp_path, name, noise(10, size=0.3))
    (tmp_path / "r.hea").write_text("r/3 1 128 3200\na 1280\n~ 640\nb 1280\n")
    night, _ = night_of(tmp_path / "r.hea")
    assert np.flatnonzero(~night.masks["ecg"]).tolist() == list(range(10, 15))
    np.testing.assert_array_equal(night.signals["ecg"][:, 1:9], night.signals["ecg"][:, 16:24])


@pytest.mark.parametrize(("frames", "cause"), [(10**7, "cut short"), (10**12, "limit is 7")])
def test_a_wfdb_header_that_claims_too_much_is_refused(tmp_path, frames, cause):
    header = write_wfdb(tmp_path, "r", noise(10, size=0.3))
    header.write_text(header.read_text().replace(" 1280", f" {frames}", 1))
    with pytest.raises(si.SominferError, match=cause):
        night_of(header)


@pytest.mark.parametrize("form", ["n_raw.fif", "n.vhdr", "Raw"])
def test_mnes_formats_give_the_features_of_the_edf(tmp_path, form):
    edf = save_edf(tmp_path / "n.edf", 128, EEG=noise(10), ECG=noise(10, seed=1, size=80))
    source = raw = mne.io.read_raw_edf(edf, preload=True, verbose="error")
    if form == "n_raw.fif":
        raw.save(source := tmp_path / form, verbose="error")
    elif form == "n.vhdr":
        raw.export(source := tmp_path / form, verbose="error")
    store = FeatureStore(si.ingest({"n": source}, out=tmp_path / "store"))
    for name, expected in night_of(edf)[0].signals.items():
        np.testing.assert_allclose(store.load("n").signals[name], expected, atol=0.04)
