"""The table of signals: a row for each kind. Nothing else in the package names them all."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from sominfer.featurize.forms import Form, Shape, Spectrogram, Waveform

VOLTAGE = "µV"
_FURTHER = r"(\d{1,3}|_(?!mask$)[a-z0-9]{1,24})"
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
_ECG_BAND = Spectrogram(high_hz=11, flat_s=3, min_uv=20, max_uv=50000, disconnected_s=10)

SIGNALS: list[SignalKind] = [
    SignalKind("eeg", "EEG", Spectrogram(), (_EEG,), VOLTAGE, "eeg", more_leads=True),
    SignalKind("ecg", "ECG", _ECG_BAND, (_ECG,), VOLTAGE, "ecg|ekg", more_leads=True),
    SignalKind("breathing", "breathing", Waveform(), _BREATHING, prefixes="resp"),
]
