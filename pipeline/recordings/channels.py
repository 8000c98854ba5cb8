"""Which channel of a file fills each role, decided from its header alone."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, RootModel, field_validator, model_validator

from sominfer.errors import listing
from sominfer.featurize.recipe import Recipe
from sominfer.featurize.recording import MAX_RATE_HZ, Channel, Mix
from sominfer.featurize.signals import VOLTAGE, Role, SignalKind
from sominfer.pipeline.recordings.lookalikes import lookalike_warnings, roles_like
from sominfer.pipeline.recordings.units import (
    SATURATION_UNITS,
    Scale,
    microvolts,
    scale_to_microvolts,
    scale_to_percent,
    stated_microvolts,
)
from sominfer.settings import Settings, as_list

MAX_ROLES = 128
# What an amplifier may write round any label: Nihon Kohden's "POL", Natus's "EEG" before an
# airflow, a data set's "PSG_", and the name of a common reference.
_DECORATION = re.compile(r"^(?:(?:pol|psg|eeg)[\s_:-]+)+|[\s_:-]+(?:ref|le|avg|ar)$")


class Lead(Settings):
    """One way to fill a role. As text: "C4-M1" is a label, "C4 minus M1" a derivation."""

    label: str = Field(min_length=1)
    minus: str | None = None
    invert: bool = False
    unit: str | None = None  # replaces the unit in the header

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if isinstance(value, str | int):
            value = {"label": str(value)}
        if isinstance(value, dict) and not value.get("minus"):
            parts = re.split(r"\s+minus\s+", str(value.get("label")), maxsplit=1, flags=re.I)
            if len(parts) == 2:
                return {**value, "label": parts[0], "minus": parts[1]}
        return value

    @field_validator("unit")
    @classmethod
    def _is_known(cls, unit: str | None) -> str | None:
        if unit is not None and unit not in SATURATION_UNITS and not stated_microvolts(unit):
            raise ValueError(
                f'"{unit}" is not a unit of voltage. Use V, mV, uV, nV or a multiple such as '
                '100 uV; for a saturation, "%" or fraction'
            )
        return unit

    def __str__(self) -> str:
        return f"{self.label} minus {self.minus}" if self.minus else self.label


Leads = Annotated[tuple[Lead, ...], BeforeValidator(as_list), Field(max_length=100)]


class Channels(RootModel[dict[str, Leads]]):
    """For each role that is named, the leads to try, best first. An empty list leaves it out."""

    model_config = ConfigDict(frozen=True)
    root: dict[str, Leads] = Field(default_factory=dict, max_length=MAX_ROLES)

    def __hash__(self) -> int:
        return hash(tuple(self.root.items()))

    def leads(self, role: Role) -> tuple[Lead, ...]:
        """Those that are named, or else the usual ones from the table of signals."""
        return self.root[role.name] if role.name in self.root else _usual_leads(role.labels)

    def settled(self, recipe: Recipe) -> Self:
        """With every role of the recipe named, and no other."""
        return type(self)({name: self.leads(role) for name, (role, _) in recipe.roles.items()})

    def unfilled(self, recipe: Recipe, filled: Collection[str]) -> list[str]:
        """A warning for each role whose leads were named, and that no recording `filled`."""
        return [
            f"channels.{role}: no recording has a usable {listing(leads)}. Check the spelling "
            "against the labels that `sominfer check` lists as unused."
            for role, leads in self.root.items()
            if leads and role in recipe.roles and role not in filled
        ]


@lru_cache(maxsize=64)
def _usual_leads(labels: str) -> tuple[Lead, ...]:
    return tuple(Lead.model_validate(label) for label in labels.split(", ") if label)


@dataclass(frozen=True)
class Pick(Mix):
    """A role's signal, and what its header says of it."""

    label: str
    rate_hz: float
    unit: str
    warnings: tuple[str, ...]  # what was ambiguous or assumed
    faults: tuple[str, ...]  # the reasons to flag it


@dataclass(frozen=True)
class Match:
    candidates: dict[str, tuple[Pick, ...]]  # best first; a later one stands in for a dead one
    missing: dict[str, str]  # role -> why nothing fills it
    refused: dict[str, str]  # role -> why a better lead, which the file has, cannot be used
    unused: list[str]  # warnings of channels that might fill a missing role
    likely: list[str]  # the missing roles that some channel's label suggests

    @property
    def picks(self) -> dict[str, Pick]:
        return {role: picks[0] for role, picks in self.candidates.items()}


def match_channels(
    header: Sequence[Channel], channels: Channels, recipe: Recipe | None = None
) -> Match:
    """Fill each role from a file's channels. The result is shared: do not change it."""
    return _match(tuple(header), channels, recipe or Recipe())


@lru_cache(maxsize=64)
def _match(header: tuple[Channel, ...], channels: Channels, recipe: Recipe) -> Match:
    match = Match({}, {}, {}, [], [])
    tried: set[int] = set()
    labels = tuple(channel.label for channel in header)
    for role, (row, kind) in recipe.roles.items():
        leads = channels.leads(row)
        picks: dict[tuple[int, ...], Pick] = {}
        faults = []
        for lead, indices, warnings in _find(labels, leads, role, kind.prefixes):
            tried.update(indices)
            try:
                picks.setdefault(indices, _pick(role, lead, indices, header, kind, warnings))
            except ValueError as fault:
                if not picks:
                    faults.append(str(fault))
        if faults:
            match.refused[role] = " ".join(dict.fromkeys(faults))
        if picks:
            match.candidates[role] = _ranked(picks.values(), header, leads, kind)
        elif leads:
            absent = f'no channel for "{role}". Looked for: {listing(leads)}.'
            match.missing[role] = match.refused.get(role, absent)
    empty = {role: recipe.roles[role][1] for role in match.missing}
    match.unused.extend(lookalike_warnings(empty, header, tried))
    suggested = {role for label in labels for role in roles_like(label) or ()}
    match.likely.extend(role for role in empty if role in suggested)
    return match


def _ranked(
    picks: Iterable[Pick], header: Sequence[Channel], leads: Sequence[Lead], kind: SignalKind
) -> tuple[Pick, ...]:
    """A lead that gives every bin is better, and then one whose scale is known."""
    needs_gain = kind.unit == VOLTAGE and not any(lead.unit for lead in leads)

    def shortcomings(pick: Pick) -> tuple[bool, bool]:
        has_gain = all(header[index].calibrated for index in pick.indices)
        return pick.rate_hz < kind.form.full_hz, needs_gain and not has_gain

    return tuple(sorted(picks, key=shortcomings))


_Found = tuple[Lead, tuple[int, ...], tuple[str, ...]]


@lru_cache(maxsize=320)
def _find(
    labels: tuple[str, ...], leads: tuple[Lead, ...], role: str, prefixes: str
) -> list[_Found]:
    """The leads that the file has, in order, each with its channels and any warning about them.

    Those that match only without their accents and decoration come after all the others.
    """
    found = _having(labels, labels, leads, role, prefixes)
    stripped = tuple(map(_undecorated, labels))
    if stripped != tuple(label.casefold() for label in labels):
        known = {indices for _, indices, _ in found}
        loose = _having(labels, stripped, leads, role, prefixes)
        found += [one for one in loose if one[1] not in known]
    return found


def _having(
    labels: Sequence[str], read_as: Sequence[str], leads: Sequence[Lead], role: str, prefixes: str
) -> list[_Found]:
    spellings = [_spellings(label, prefixes) for label in read_as]

    def having(wanted: str) -> list[int]:
        plain, bare, _ = _spellings(wanted, prefixes)
        same = [i for i, spelt in enumerate(spellings) if spelt[0] == plain]
        return same or [i for i, spelt in enumerate(spellings) if bare and bare in spelt[1:]]

    found = []
    for lead in leads:
        parts = [having(label) for label in (lead.label, lead.minus) if label]
        if not all(parts):
            continue
        warnings = tuple(
            f'{len(part)} channels match "{labels[part[0]]}"; the first that works is the {role}.'
            for part in parts
            if len(part) > 1
        )
        found += [(lead, (first, *(part[0] for part in parts[1:])), warnings) for first in parts[0]]
    return found


def _undecorated(label: str) -> str:
    letters = unicodedata.normalize("NFKD", label.casefold())
    return _DECORATION.sub("", "".join(c for c in letters if not unicodedata.combining(c)))


@lru_cache(maxsize=4096)
def _spellings(label: str, prefixes: str) -> tuple[str, str, str]:
    """A label without case and spacing; without punctuation too; and without "EEG " or "-Ref".

    Whole labels are compared, never parts, so "EKG_Off" and "ECG Impedance" are not an ECG.
    """
    text = label.casefold().strip()
    core = re.sub(rf"^({prefixes})[\s_:-]+|-ref$", "", text)
    return "".join(text.split()), re.sub(r"[\W_]", "", text), re.sub(r"[\W_]", "", core)


def _pick(
    role: str,
    lead: Lead,
    indices: tuple[int, ...],
    header: tuple[Channel, ...],
    kind: SignalKind,
    warnings: tuple[str, ...],
) -> Pick:
    """Raises ValueError with the reason if these channels cannot fill the role."""
    parts = [header[index] for index in indices]
    label = " minus ".join(part.label for part in parts)
    least_hz, rate_hz = kind.form.least_hz, float(parts[0].rate_hz)
    try:
        if fault := next((part.fault for part in parts if part.fault), None):
            raise ValueError(f"{fault}. Export the file again")
        if parts[0].rate_hz != parts[-1].rate_hz:
            raise ValueError("the two have different sampling rates. Name another lead")
        if not least_hz <= rate_hz <= MAX_RATE_HZ:
            raise ValueError(
                f"it is sampled at {rate_hz:g} Hz, and the features need {least_hz:g} to "
                f"{MAX_RATE_HZ} Hz. Name another lead, or change the features"
            )
        scales = [_scale(part, lead, role, kind) for part in parts]
    except ValueError as cause:
        raise ValueError(f'"{label}" cannot be the {role}: {cause}.') from None
    signs = (-1, 1) if lead.invert else (1, -1)
    weights, offset = [], 0.0
    for part, scale, sign in zip(parts, scales, signs, strict=False):
        weights.append(sign * scale.factor * part.gain)
        offset += sign * scale.factor * part.offset
    warnings += tuple(scale.warning for scale in scales if scale.warning)
    faults = tuple(scale.fault for scale in scales if scale.fault)
    unit = lead.unit or parts[0].unit
    return Pick(indices, tuple(weights), offset, label, rate_hz, unit, warnings, faults)


def _scale(channel: Channel, lead: Lead, role: str, kind: SignalKind) -> Scale:
    if kind.unit == VOLTAGE:
        return scale_to_microvolts(channel, lead.unit, role)
    if kind.unit == "%":
        return scale_to_percent(channel, lead.unit, role)
    if kind.unit:
        return Scale(1.0)
    # It is scaled night by night, so a unit matters only in a derivation.
    stated = stated_microvolts(lead.unit) if lead.unit else microvolts(channel.unit)
    return Scale(stated or 1.0)
