"""The table of signals: a row for each kind. Nothing else in the package names them all."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from sominfer.featurize.forms import (
    ECG_BAND,
    EEG_BAND,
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


_EEG = Role(
    "eeg",
    "C4-M1, C4-A1, C4 minus M1, C4 minus A1, EEG, EEG3, C3-M2, C3-A2, C3 minus M2, "
    "C3 minus A2, C4, C3, Fpz-Cz, F4-M1, F4-A1, F3-M2, F3-A2, O2-M1, O2-A1, C3-O1",
)
_ECG = Role(
    "ecg",
    "ECG, EKG, II, MLII, ECG2-ECG1, ECG1-ECG2, ECG L-ECG R, ECG L minus ECG R, "
    "ECG1 minus ECG2, ECG1, EKG1, I, III, MCL1, MCL, V",
)
_BREATHING = (
    Role(
        "airflow",
        "New Air, New A/F, Airflow, Airflow-0, Airflow-1, Flow, Oro-nasal, Nasal Pressure, "
        "Nasal Flow, Nasal, Cannula Flow, Cannula, Thermistor, Therm",
    ),
    Role("abdomen", "Abdo Res, Abdomen, Abdo, Abd, Abdominal, Abdo Effort, Effort Abd"),
    Role(
        "thorax", "Thor Res, Thorax, Thor, Chest, Thoracic, Thor Effort, Effort Tho, Ribcage, Resp"
    ),
)
_SPO2 = Role("spo2", "SpO2, SaO2, SpO2.1s, OSat, Sat, Saturation, Oxygen Saturation")
_EOG = Role(
    "eog",
    "E1-M2, EOG(L), LOC-A2, LOC-M2, E1 minus M2, LOC minus A2, LOC minus M2, EOG-L, LOC, E1, "
    "Lefteye, EOG, EOG horizontal, E2-M1, E2-M2, EOG(R), ROC-A1, ROC, E2",
)
_EMG = Role(
    "emg", "Chin, Chin1-Chin2, Chin1 minus Chin2, LChin minus RChin, Submental, EMG, Chin1, EMG1"
)

SIGNALS: list[SignalKind] = [
    SignalKind("eeg", "EEG", EEG_BAND, (_EEG,), VOLTAGE, "eeg", more_leads=True),
    SignalKind("ecg", "ECG", ECG_BAND, (_ECG,), VOLTAGE, "ecg|ekg", more_leads=True),
    SignalKind("breathing", "breathing", Waveform(), _BREATHING, prefixes="resp"),
    SignalKind("spo2", "SpO2", Oximetry(), (_SPO2,), "%"),
    SignalKind("eog", "EOG", Spectrogram(high_hz=16), (_EOG,), VOLTAGE, "eog", more_leads=True),
    SignalKind("emg", "chin EMG", Muscle(), (_EMG,), VOLTAGE, "emg", more_leads=True),
    SignalKind("heart", "heartbeats", Heart(), (_ECG,), VOLTAGE, "ecg|ekg", more_leads=True),
    SignalKind("waves", "sleep waves", Waves(), (_EEG,), VOLTAGE, "eeg", more_leads=True),
]
