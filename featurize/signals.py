"""The table of signals: a row for each kind. Nothing else in the package names them all."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from sominfer.featurize.forms import (
    ECG_SPECTROGRAM,
    EEG_SPECTROGRAM,
    Form,
    Heart,
    Muscle,
    Oximetry,
    Shape,
    Spectrogram,
    Waveform,
    Waves,
)

VOLTAGE = "µV"
_FURTHER = r"(\d{1,3}|_(?!(?:mask|beats|shapes)$)[a-z0-9]{1,24})"
PAPER = ("eeg", "ecg", "breathing")
"""The input of Wang et al. (2019), and all that store format 1 holds."""


class Role(NamedTuple):
    """A channel that a signal is made from. `labels` are those to try, best first."""

    name: str
    labels: str = ""


@dataclass(frozen=True)
class SignalKind:
    """One row of the table.

    name: of its array, its block in a recipe and its entry in `modalities`.
    form: how it is computed and masked, drawn, and described to an encoder.
    unit: of its channels. VOLTAGE is converted to; without a unit, the scale is arbitrary.
    prefixes: words that may stand before a label, as in "EEG C4", separated by "|".
    more_leads: whether a cohort may add others, such as eeg2 or eeg_frontal.
    """

    name: str
    title: str
    form: Form
    roles: tuple[Role, ...]
    unit: str = ""
    prefixes: str = ""
    more_leads: bool = False

    @property
    def traces(self) -> tuple[str, ...]:
        """The name of each row of its mask."""
        return (self.name,) if len(self.roles) == 1 else tuple(role.name for role in self.roles)

    @property
    def shape(self) -> Shape:
        return self.form.shape(len(self.roles))

    def is_further(self, name: str) -> bool:
        return self.more_leads and bool(re.fullmatch(self.name + _FURTHER, name))

    def for_lead(self, lead: str) -> "SignalKind | None":
        """This kind for a further lead of its role, or None if `lead` names no such thing."""
        found = re.fullmatch(self.roles[0].name + _FURTHER, lead)
        if not (found and self.more_leads):
            return None
        title = f"{self.title} {found[1].lstrip('_')}"
        return replace(self, name=self.name + found[1], title=title, roles=(Role(lead),))


# A new label goes at the end of its list, so that a file keeps the lead that it had. Case, spacing
# and punctuation do not count: "C4-A1" is also SOMNOmedics' "C4:A1" and Natus's "EEG C4-A1".
_EEG = Role(
    "eeg",
    "C4-M1, C4-A1, C4 minus M1, C4 minus A1, EEG, EEG3, C3-M2, C3-A2, C3 minus M2, "
    "C3 minus A2, C4, C3, Fpz-Cz, F4-M1, F4-A1, F3-M2, F3-A2, O2-M1, O2-A1, C3-O1, "
    "C4-M2, C4-A2, C3-M1, C3-A1, C4-M1M2, C3-M1M2, C4-LM, C3-LM, Cz-M1, Cz-A1, Cz-M2, Cz-A2, "
    "EEG(sec), C4-P4, C3-P3, F4-C4, F3-C3, Cz-Oz, Fz-Cz, Cz, F4 minus M1, F4 minus A1, "
    "F3 minus M2, F3 minus A2, F4, F3, O1-M2, O1-A2, Pz-Oz, O2, O1, EEG1, EEG2",
)
_ECG = Role(
    "ecg",
    "ECG, EKG, II, MLII, ECG2-ECG1, ECG1-ECG2, ECG L-ECG R, ECG L minus ECG R, "
    "ECG1 minus ECG2, ECG1, EKG1, I, III, MCL1, MCL, V, "
    "ECGII, EKGII, Lead II, DII, EKG2-EKG1, EKG1-EKG2, EKG2-EKG, EKG-L minus EKG-R, ECG3-ECG1, "
    "LL-RA, LA-RA, ECG LL minus ECG RA, ECG LA minus ECG RA, ECG2, EKG2, ECG3, ECGI, Lead I, "
    "MLI, MLIII, CM5, CC5, V5, V4, V6, V2, V3, V1, aVF, aVR, aVL",
)
_BREATHING = (
    Role(
        "airflow",
        "New Air, New A/F, Airflow, Airflow-0, Airflow-1, Flow, Oro-nasal, Nasal Pressure, "
        "Nasal Flow, Nasal, Cannula Flow, Cannula, Thermistor, Therm, "
        "Flow Th, Flow Patient, Flow.40ms, Pressure Flow, Nasal Pres, Nasal Press, NasalP, PTAF, "
        "NPT, Nas Pres, PFlow, TFlow, Flow_DR, Flow1, Flow2, A-Flow, Ther, Thermo, Thermocouple, "
        "Oral Therm, Nasal Therm, Nasal-Oral, Resp N, Flux, Flusso, Fluss, Flujo, Pression nasale, "
        "C-Flow, CPAP Flow, PAP Flow",
    ),
    Role(
        "abdomen",
        "Abdo Res, Abdomen, Abdo, Abd, Abdominal, Abdo Effort, Effort Abd, "
        "RIP Abdom, RIP Abdomen, RIP Abd, Abd RIP, Abdom, Abdm, Abd Effort, Abdomen Effort, "
        "Abdominal Effort, Effort Abdomen, Abdomen Belt, Resp A, Addome, Bauch",
    ),
    Role(
        "thorax",
        "Thor Res, Thorax, Thor, Chest, Thoracic, Thor Effort, Effort Tho, Ribcage, Resp, "
        "RIP Thora, RIP Thorax, RIP Chest, Thor RIP, Tho, Thx, Chest Effort, Thorax Effort, "
        "Thoracic Effort, Effort Thorax, Chest Belt, Resp C, Torace, Torax, Brust",
    ),
)
_SPO2 = Role(
    "spo2",
    "SpO2, SaO2, SpO2.1s, OSat, Sat, Saturation, Oxygen Saturation, Oxygen Saturatio, SO2, O2 Sat, "
    "SaO2 SpO2, SaO2 finger, SpO2 Masimo, A-SpO2, SpO2 B-B",
)
_EOG = Role(
    "eog",
    "E1-M2, E1-A2, EOG(L), LOC-A2, LOC-M2, EOG1-A2, EOG1-M2, EOGl-M2, EOGl-A2, LEOG-M2, "
    "E1 minus M2, LOC minus A2, LOC minus M2, E1-M1, LOC-A1, LOC-M1, E1-Fpz, LOC, E1, LEOG, EOG1, "
    "EOG Left, Left Eye, EOG, EOG horizontal, HEOG, ROC-LOC, LOC-ROC, E1-E2, "
    "E2-M1, E2-M2, E2-A1, EOG(R), ROC-A1, ROC-M1, ROC-A2, ROC-M2, EOG2-A1, EOG2-A2, EOG2-M1, "
    "EOGr-M1, EOGr-M2, EOGr-A1, REOG-M1, E2 minus M1, ROC minus A1, ROC minus M1, ROC, E2, REOG, "
    "EOG2, EOG Right, Right Eye",
)
# Nox calls the chin's electrodes 1, 2 and F. EMG2 and EMG3 are as often the legs.
_EMG = Role(
    "emg",
    "Chin, Chin EMG, EMG Chin, Submental, Submentalis, Chin1-Chin2, Chin2-Chin1, Chin1-Chin3, "
    "Chin3-Chin2, Chin1-ChinZ, ChinL-ChinR, LChin-RChin, LChin-CChin, CChin_L, Chin1 minus Chin2, "
    "LChin minus RChin, ChinL minus ChinR, Mentalis, Menton, Kinn, 1-F, 2-F, Chin1, ChinL, LChin, "
    "CChin, Chin2, ChinR, RChin, EMG, EMG1-EMG2, EMG1",
)

SIGNALS: list[SignalKind] = [
    SignalKind("eeg", "EEG", EEG_SPECTROGRAM, (_EEG,), VOLTAGE, "eeg", more_leads=True),
    SignalKind("ecg", "ECG", ECG_SPECTROGRAM, (_ECG,), VOLTAGE, "ecg|ekg", more_leads=True),
    SignalKind("breathing", "breathing", Waveform(), _BREATHING, prefixes="resp"),
    SignalKind("spo2", "SpO2", Oximetry(), (_SPO2,), "%"),
    SignalKind("eog", "EOG", Spectrogram(high_hz=16), (_EOG,), VOLTAGE, "eog", more_leads=True),
    SignalKind("emg", "chin EMG", Muscle(), (_EMG,), VOLTAGE, "emg", more_leads=True),
    SignalKind("heart", "heartbeats", Heart(), (_ECG,), VOLTAGE, "ecg|ekg", more_leads=True),
    SignalKind("waves", "sleep waves", Waves(), (_EEG,), VOLTAGE, "eeg", more_leads=True),
]
