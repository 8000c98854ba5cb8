"""Units of voltage and of oxygen saturation, as headers spell them."""

import re
from typing import NamedTuple

from sominfer.featurize.detectors import reasons
from sominfer.featurize.recording import Channel

SATURATION_UNITS = {"%": 1.0, "fraction": 100.0}
NO_VALUE = "NV"  # in capitals, it is how some exporters leave a unit blank
# casefold turns the micro sign into mu. "\x83\xca" is mu in Shift JIS, from Japanese recorders.
_PREFIXES = {"": 1e6, "m": 1e3, "milli": 1e3, "n": 1e-3, "nano": 1e-3}
_PREFIXES |= dict.fromkeys(("u", "μ", "micro", "mc", "\x83\xca".casefold()), 1.0)
_VOLTAGE = re.compile(r"(.*?)v(?:o|ol|olt|olts)?")  # an EDF header cuts "microvolt" short


class Scale(NamedTuple):
    """If the factor is assumed, a warning says so. If it may be wrong, there is a fault too."""

    factor: float
    warning: str = ""
    fault: str = ""


def microvolts(unit: str) -> float | None:
    """How many µV one `unit` is, or None if it is no voltage."""
    found = _VOLTAGE.fullmatch(re.sub(r"[\s\[\]()]", "", unit.casefold()))
    return _PREFIXES.get(found[1]) if found and unit != NO_VALUE else None


def stated_microvolts(unit: str) -> float | None:
    """The same for a cohort's YAML, where a number may come first, as in "100 uV"."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?)?(.*)", unit.strip().lower(), re.DOTALL)
    scale = microvolts(found[2]) if found else None
    return (float(found[1] or 1) * scale or None) if found and scale else None


def scale_to_microvolts(channel: Channel, override: str | None, role: str) -> Scale:
    """Raises ValueError if it is unknown."""
    scale = stated_microvolts(override) if override else microvolts(channel.unit)
    if scale and (override or channel.calibrated):
        return Scale(scale)
    if scale:
        warning = (
            f'"{channel.label}" has no gain, so 200 counts are taken as 1 {channel.unit}, which is '
            f"WFDB's default. {_remedy(channel, role, channel.unit)}."
        )
        return Scale(scale, warning, reasons.DEFAULT_GAIN)
    reach = abs(channel.gain) * (channel.rails[1] - channel.rails[0]) / 2 if channel.rails else 0
    remedy = _remedy(channel, role, "mV" if 0 < reach < 50 else "uV")
    unit = override or channel.unit
    if unit not in ("", NO_VALUE):
        raise ValueError(f'its unit, "{unit}", is not V, mV or uV. {remedy}')
    lacks = f'has no unit ("{unit}" means no value)' if unit else "has no unit"
    # A gain of 1 means bare converter counts, whose range says nothing about the unit.
    if abs(channel.gain) != 1 and reach != 1:
        least_uv = 500 if role.startswith("ecg") else 50
        # Amplifiers' ranges span less than a factor of 1000, so at most one unit fits.
        for guess in ("uV", "mV", "V", *(["nV"] if unit else [])):
            if (scale := microvolts(guess)) and least_uv <= reach * scale <= 100 * least_uv:
                warning = (
                    f'"{channel.label}" {lacks}. It is taken as {guess}, because its range is '
                    f"±{reach:g}. {_remedy(channel, role, guess)}."
                )
                return Scale(scale, warning, reasons.GUESSED_UNIT)
    raise ValueError(
        f"it {lacks}, and its range suggests none. {remedy}. For another scale, write what a "
        "value of 1 stands for, such as `unit: 100 uV`"
    )


def scale_to_percent(channel: Channel, override: str | None, role: str) -> Scale:
    """The same for a saturation. Exporters give it any unit, so its range is what counts."""
    if override in SATURATION_UNITS:
        return Scale(SATURATION_UNITS[override])
    if override or channel.unit.casefold() in ("bpm", "/min", "1/min", "mmhg", "kpa"):
        remedy = _remedy(channel, role, '"%"')
        raise ValueError(f'its unit, "{override or channel.unit}", is not % or fraction. {remedy}')
    top = max(rail * channel.gain + channel.offset for rail in channel.rails or (100,))
    if channel.rails and 0.9 <= top <= 1.3:
        warning = (
            f'"{channel.label}" is taken as a fraction, because its range ends at {top:g}. '
            f"{_remedy(channel, role, 'fraction')}."
        )
        return Scale(100.0, warning)
    return Scale(1.0)


def _remedy(channel: Channel, role: str, unit: str) -> str:
    example = f'channels.{role}: {{label: "{channel.label}", unit: {unit}}}'
    return f"State the unit in the cohort YAML, as in {example}"
