"""Unused channels that might fill an empty role. They are pointed out, and never taken."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from sominfer.errors import listing
from sominfer.featurize.recording import Channel
from sominfer.featurize.signals import VOLTAGE, SignalKind
from sominfer.pipeline.recordings.units import NO_VALUE, microvolts

_BELTS = ("abdomen", "thorax")
# The first pattern that is found in a label's words says which roles the channel is like.
_LIKE: tuple[tuple[str, tuple[str, ...]], ...] = (
    # What is derived from a signal, or describes its sensor.
    (
        r"stat(us)?\b|\bimp|\boff\b|qual|pleth|ppg|puls|rate|\b(h ?r|dhr|pr|rr)\b|limit|\bflowlim",
        (),
    ),
    (r"phase|induct|snor|schnarch|ronfl|co2|leak|fuite", ()),
    (r"leg|tib|\b[lr]at\d?\b|plm|\b[lr]?arms?\b|jambe|bein|gamba|\b[ds]x\d", ()),
    (r"s[pa]? ?o ?2|\b(o ?2 ?|o)?sat|oxi|oxy", ("spo2",)),
    (r"chin|ment|kinn|\bkin\b|emg", ("emg",)),
    (r"eog|eye|\b[lr]oc|\be[12](\b|[am])|auge|oeil", ("eog",)),
    (r"e[ck]g|cardi|holter|^(lead ?|ml|d)?(i{1,3}|av[rlf]|v\d?|mcl\d?)$", ("ecg",)),
    (r"flow|flu[sxj]|nas|therm|can+ul|air|ptaf|debit|\bnaf|\bnp\b", ("airflow",)),
    (r"abd|addom|bauch|buik", ("abdomen",)),
    (r"\bth[ox]|thor|chest|\brib|torac|torax|brust|borst", ("thorax",)),
    (r"eff|belt|\brip|sum\b", _BELTS),
    (r"resp|breath|atem", ("airflow", *_BELTS)),
    (r"eeg|\b(fp|af|fc|ft|cp|tp|po|[fctpoami])(z|\d\d?)([am][12])?\b", ("eeg",)),
    # Other things that a sleep laboratory or a bedside monitor records.
    (r"pos|body|lage|light|licht|sound|\bmic|audio|temp|pres|pap\b|vol|vent|\bcap|ptt|pwa", ()),
    (r"\bacc|axis|gyro|activ|angle|elev|batt|mark|event|evt|trig|crc|hypno|stage|photic", ()),
    (r"\b(a?bp|art|cvp|icp|sv|gsr|eda|ref|gnd|ground)\b", ()),
)


@lru_cache(maxsize=4096)
def roles_like(label: str) -> tuple[str, ...] | None:
    """None for a label that says nothing, such as "Ch 3"."""
    plain = unicodedata.normalize("NFKD", label.casefold()).encode("ascii", "ignore").decode()
    words = " ".join(re.findall("[a-z0-9]+", plain))
    return next((roles for pattern, roles in _LIKE if re.search(pattern, words)), None)


def _could_be(channel: Channel, kind: SignalKind) -> bool:
    if kind.unit == VOLTAGE:
        return channel.unit in ("", NO_VALUE) or microvolts(channel.unit) is not None
    return channel.unit == kind.unit if kind.unit else channel.unit != "%"


def lookalike_warnings(
    empty: Mapping[str, SignalKind], header: Sequence[Channel], tried: Collection[int]
) -> list[str]:
    """`empty` are the roles that nothing fills, and `tried` the channels that a lead named."""
    unused = [channel for index, channel in enumerate(header) if index not in tried]
    warnings = []
    unknown: dict[str, None] = {}
    open_roles = []
    for role, kind in empty.items():
        first = role[:3] if kind.more_leads else role  # eeg2 is like eeg
        fast = [channel for channel in unused if channel.rate_hz >= kind.form.least_hz]
        if alike := [f'"{c.label}"' for c in fast if first in (roles_like(c.label) or ())]:
            warnings.append(
                f"No channel fills {role}, but {listing(alike, 6)} might. Name the right one under "
                f"channels.{role} in the cohort YAML, or write [] there."
            )
        elif strange := [c for c in fast if roles_like(c.label) is None and _could_be(c, kind)]:
            unknown |= {f'"{channel.label}"': None for channel in strange}
            open_roles.append(role)
    if unknown:
        warnings.append(
            f"No channel fills {listing(open_roles)}, and these labels are not known: "
            f"{listing(unknown, 8)}. In the cohort YAML, name any that fits under `channels`, and "
            "write [] for a role that was not recorded."
        )
    return warnings
