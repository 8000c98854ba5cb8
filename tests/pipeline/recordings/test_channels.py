"""Which channel fills each role, and what is said of a role that stays empty."""

import re
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from cohort_files import write_edf
from ingest_tools import night_of, save_edf

import sominfer as si
from sominfer.cli import main
from sominfer.featurize.recording import Channel
from sominfer.pipeline.cohort.config import load_cohort
from sominfer.pipeline.recordings.channels import Channels, match_channels
from sominfer.pipeline.recordings.formats import open_recording
from sominfer.pipeline.store.read import FeatureStore

ROLES = ("eeg", "ecg", "airflow", "abdomen", "thorax", "spo2", "eog", "emg")


def header(labels):
    names = dict.fromkeys(labels.replace(" minus ", ", ").split(", "))
    return [Channel(label, Fraction(128), "uV") for label in names if label != "-"]


def picked(channels, leads=None):
    picks = match_channels(channels, leads or Channels()).picks
    return ", ".join(picks[role].label if role in picks else "-" for role in ROLES)


def preset(tmp_path, name):
    (tmp_path / "c.yaml").write_text(f"source: edf\npreset: {name}\n")
    return load_cohort(tmp_path / "c.yaml").channels


VENDORS = {
    "Compumedics": (
        "Leg L, Leg R, Ox Status, Pulse, PlethWV, Sum, Snore, Position",
        "C4 minus M1, ECG1 minus ECG2, Nasal Pres, Abdo Effort, Thor Effort, SpO2, E1 minus M2, "
        "L Chin minus R Chin",
    ),
    "SOMNOmedics": (
        "PLMl, PLMr, Pleth, Pulse, Pos., Snore, EMG2",
        "C4:A1, ECG II, Flow Th., RIP Abdom, RIP Thora, SpO2, EOG1:A2, EMG1",
    ),
    "Alice": (
        "Leg 1, Leg 2, Body, PulseRate, EEG A1-A2",
        "EEG C4-A1, ECG II, Flow Patient, Effort ABD, Effort THO, SpO2, EOG LOC-A2, EMG Chin",
    ),
    "Natus": (
        "EMG LLEG+-LLEG-, Resp Rate, Capno, XFlow, C-Pressure",
        "EEG C4-M1, ECG LA-RA, Resp PTAF, Resp Abdomen, Resp Chest, OSAT, EOG LOC-M2, "
        "EMG CHIN1-CHIN2",
    ),
    "Natus, all typed as EEG": (
        "EEG LLeg1, EEG Snore",
        "EEG C4 minus EEG M1, EEG EKG1, EEG Therm, EEG Abd, EEG Chest, -, EEG E1, "
        "EEG Chin1 minus EEG Chin2",
    ),
    "Nihon Kohden": (
        "POL $A1, POL LLeg",
        "EEG C4-Ref, POL EKG, POL Flow, POL ABD, POL Chest, POL SpO2, POL LOC, POL Chin",
    ),
    "Embla, in Italian": (
        "DX1-DX2, SX1-SX2, STAT, PLETH, HR",
        "C4-A1, ECG1-ECG2, Flusso, ADDOME, TORACE, SAO2, ROC-LOC, EMG1-EMG2",
    ),
    "ResMed": ("Press.40ms, Pulse.1s, Crc16", "-, -, Flow.40ms, -, -, SpO2.1s, -, -"),
    "a Holter": ("V2", "-, V5, -, -, -, -, -, -"),
    "with accents": ("Jambe", "-, -, Pression nasale, Abdomen, Tórax, -, -, Menton"),
}


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_vendors_labels_fill_their_roles(vendor):
    decoys, expected = VENDORS[vendor]
    channels = header(f"{decoys}, {expected}")
    assert picked(channels) == expected
    assert not match_channels(channels, Channels()).unused


@pytest.mark.parametrize(
    "label",
    [
        *("EMG LLeg", "EMG Tibialis", "Leg EMG", "EMG linked legs", "EMG LAT1-LAT2", "PLMl"),
        *("SpO2 Status", "OX stat", "SpO2 Pleth", "SpO2-Quality", "Pleth", "Pulse"),
        *("Flow Limitation", "Resp Rate", "ECG Impédance", "EKG_Off", "Heart Rate"),
    ],
)
def test_a_look_alike_is_neither_taken_nor_suggested(label):
    match = match_channels(header(f"C4-M1, {label}"), Channels())
    assert list(match.picks) == ["eeg"] and not match.unused


@pytest.mark.parametrize(
    "labels", ["C3-O1, C4-M2, POL C4-M1, EEG C4-LE", "V, V5, ECGII, EEG ECG", "Resp, RIP Thora"]
)
def test_a_file_keeps_the_lead_that_the_first_release_took(labels):
    [pick] = match_channels(header(labels)[::-1], Channels()).picks.values()
    assert pick.label == labels.split(", ")[0]


@pytest.mark.parametrize(
    ("label", "role"),
    [
        ("Naso-Flusso", "airflow"),
        ("Belt upper", "thorax"),
        ("Abdo piezo", "abdomen"),
        ("Holter A", "ecg"),
        ("SaO2 X9", "spo2"),
        ("EOG Pos8-M1", "eog"),
        ("EMG3", "emg"),
        ("X7", "ecg"),
    ],
)
def test_an_empty_role_names_the_channel_that_might_fill_it(label, role):
    channels = header(f"C4-M1, Position, {label}")
    warnings = match_channels(channels, Channels()).unused
    assert any(f'"{label}"' in text and role in text for text in warnings)
    assert not any("Position" in text for text in warnings)
    assert not match_channels(channels, Channels({role: [] for role in ROLES[1:]})).unused


def test_check_and_ingest_both_name_it(tmp_path, capsys):
    write_edf(tmp_path / "rec/a.edf", {"C4-M1": "uV", "Naso-Flusso": ""}, seconds=3)
    advice = r'"Naso-Flusso" might.*channels\.airflow'
    assert main(["check", str(tmp_path / "rec")]) == 0
    assert re.search(advice, capsys.readouterr().out)
    with pytest.warns(si.SominferWarning, match=advice):
        si.ingest(tmp_path / "rec", out=tmp_path / "store", workers=1)


@pytest.mark.parametrize(("label", "role"), [("Naso-Flusso", "airflow"), ("Holter A", "ecg")])
def test_a_file_with_one_unknown_signal_gets_advice_about_that_role(tmp_path, label, role):
    write_edf(tmp_path / "a.edf", {label: "mV"}, seconds=3)
    with pytest.raises(si.SominferError, match=rf"channels\.{role}") as error:
        night_of(tmp_path / "a.edf")
    assert "eeg" not in str(error.value)


@pytest.mark.parametrize(
    ("unit", "reach", "stated", "warns"),
    [
        ("%", 100, None, False),
        ("", 127, None, False),
        ("V", 1, None, True),
        ("", 5, "fraction", False),
    ],
)
def test_a_saturation_is_stored_in_percent(tmp_path, unit, reach, stated, warns):
    values = np.full(40, 96.0 if reach > 5 else 0.96)
    file = save_edf(tmp_path / "n.edf", 1, reach, unit, SpO2=values)
    night, warnings = night_of(file, spo2={"label": "SpO2", "unit": stated})
    np.testing.assert_allclose(night.signals["spo2"], 96, atol=0.1)
    assert night.masks["spo2"].all() and bool(warnings) == warns


def test_a_pulse_rate_under_the_label_of_a_saturation_is_refused():
    match = match_channels([Channel("SpO2", Fraction(1), "bpm")], Channels())
    assert not match.picks and '"bpm"' in match.refused["spo2"]


SHHS = "EEG, ECG, NEW AIR, ABDO RES, THOR RES, SaO2, EOG(L), EMG"
SLEEP_EDF = "EEG Fpz-Cz, -, Resp oro-nasal, -, -, -, EOG horizontal, EMG submental"


@pytest.mark.parametrize(
    ("name", "decoys", "expected"),
    [
        ("shhs1", "EEG(sec), AIRFLOW, OX stat", SHHS),
        ("shhs2", "EEG(sec), EOG(R)", SHHS.replace("NEW AIR", "AIRFLOW")),
        ("mesa", "EEG1, EKG_Off, Therm, Leg", "EEG3, EKG, Flow, Abdo, Thor, SpO2, EOG-L, EMG"),
        (
            "mros",
            "C3, Leg L, STAT",
            "C4 minus A1, ECG L minus ECG R, Airflow, Abdominal, Thoracic, SAO2, LOC minus A2, "
            "L Chin minus R Chin",
        ),
        (
            "mros",
            "C3, E2",
            "C4 minus M1, ECG L minus ECG R, Airflow, ABD, Chest, SpO2, E1 minus M2, "
            "LChin minus RChin",
        ),
        (
            "cfs",
            "C3, EMG3, L Leg",
            "C4 minus A1, ECG1 minus ECG2, AIRFLOW, ABDO EFFORT, THOR EFFORT, SpO2, LOC minus A2, "
            "EMG1 minus EMG2",
        ),
        (
            "chat",
            "ECG2, LLeg1, Rchin",
            "C4 minus M1, ECG3 minus ECG1, Airflow, ABD, Chest, SpO2, E1 minus M2, "
            "Lchin minus Cchin",
        ),
        ("ucddb", "C3A2, Sum, Left leg", "C4A1, ECG, Flow, abdo, ribcage, SpO2, Lefteye, EMG"),
        ("apnea-ecg", "-", "-, ECG, Resp N, Resp A, Resp C, SpO2, -, -"),
    ],
)
def test_a_preset_picks_the_published_leads(tmp_path, name, decoys, expected):
    assert picked(header(f"{decoys}, {expected}"), preset(tmp_path, name)) == expected


@pytest.mark.parametrize(
    ("file", "name", "expected"),
    [
        ("edf-zoo/zero-data-records.edf", "shhs1", SHHS),
        ("psg-samples/sleepedf_SC4001E0_5min.edf", "sleep-edf", SLEEP_EDF),
        (
            "psg-samples/nox_a1.edf",
            None,
            "C4-M1, ECG, Airflow, Abdomen, Chest, Saturation, E1-M2, 1-F",
        ),
        (
            "psg-samples/Osas2002.edf",
            None,
            "EEG C4-M1, ECG, Resp oro-nasal, Resp abdomen, Resp chest, SaO2, -, EMG submental",
        ),
        (
            "cpap-nights/DATALOG/20260309/20260310_000159_BRP.edf",
            None,
            "-, -, Flow.40ms" + ", -" * 5,
        ),
    ],
)
def test_a_real_header_gives_its_known_leads(shared, tmp_path, file, name, expected):
    channels = open_recording(shared / "data" / file).channels
    assert picked(channels) == expected
    assert not name or picked(channels, preset(tmp_path, name)) == expected


def test_the_slpdb_preset_uses_every_real_channel_but_the_circulations(shared, tmp_path):
    files = list(shared.glob("data/sleep-annotations/slpdb/*.hea"))
    assert len(files) == 18
    for file in files:
        channels = [replace(c, fault=None) for c in open_recording(file).channels]  # no .dat here
        used = set(picked(channels, preset(tmp_path, "slpdb")).split(", "))
        assert {channel.label for channel in channels} - used <= {"BP", "SV"}, file


@pytest.mark.parametrize(
    "glob",
    ["bidmc/bidmc0?.hea", "eegmat/**/Subject00_?.edf", "epilepsy*/*/*1.edf", "cpap*/*/*9/*P.edf"],
)
def test_a_clean_real_cohort_gets_no_warning_about_its_channels(shared, glob):
    files = list(shared.glob(f"data/{glob}"))
    assert files
    for file in files:
        match = match_channels(open_recording(file).channels, Channels())
        assert match.picks and not match.unused and not match.refused, file


@pytest.mark.slow
def test_the_ucddb_preset_reads_the_real_stage_codes(shared, tmp_path):
    folder = shared / "data/ucddb-eeg"
    (tmp_path / "c.yaml").write_text(
        f"source: {folder}/whole-night\npreset: ucddb\nmodalities: [eeg]\n"
        f"channels: {{eeg: {{label: EEG, unit: 100 uV}}}}\n"
        f"annotations: {{source: {folder}/stages}}\n"
    )
    night = FeatureStore(si.ingest(tmp_path / "c.yaml", workers=1)).load("ucddb018")
    codes = np.loadtxt(folder / "stages/ucddb018_stage.txt", dtype=int)
    aasm = np.array([0, 4, 1, 2, 3, 3, -1, -1, -1])
    np.testing.assert_array_equal(night.scoring.stages[::30], aasm[codes])
