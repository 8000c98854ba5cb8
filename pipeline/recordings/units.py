"""Units of voltage, as headers spell them."""

import re

from sominfer.featurize.recording import Channel

# casefold turns the micro sign into mu. "\x83\xca" is mu in Shift JIS, from Japanese recorders.
_PREFIXES = {"": 1e6, "m": 1e3, "milli": 1e3, "n": 1e-3, "nano": 1e-3}
_PREFIXES |= dict.fromkeys(("u", "μ", "micro", "mc", "\x83\xca".casefold()), 1.0)
_VOLTAGE = re.compile(r"(.*?)v(?:o|ol|olt|olts)?")  # an EDF header cuts "microvolt" short


def microvolts(unit: str) -> float | None:
    """How many µV one `unit` is, or None if it is no voltage."""
    found = _VOLTAGE.fullmatch(re.sub(r"[\s\[\]()]", "", unit.casefold()))
    return _PREFIXES.get(found[1]) if found else None


def scale_to_microvolts(channel: Channel, override: str | None, role: str) -> tuple[float, str]:
    """The factor to µV, and a warning if it was assumed. Raises ValueError if it is unknown."""
    unit = override or channel.unit
    if scale := microvolts(unit):
        return scale, ""
    example = f'channels.{role}: {{label: "{channel.label}", unit: uV}}'
    remedy = f"State the unit in the cohort YAML, as in {example}"
    if unit:
        raise ValueError(f'its unit, "{unit}", is not V, mV or uV. {remedy}')
    # A gain of 1 means bare converter counts, whose range says nothing about the unit.
    if channel.rails and abs(channel.gain) != 1:
        reach = abs(channel.gain) * (channel.rails[1] - channel.rails[0]) / 2
        least_uv = 500 if role.startswith("ecg") else 50
        # Amplifiers' ranges span less than a factor of 1000, so at most one unit fits.
        for guess, scale in (("uV", 1.0), ("mV", 1e3), ("V", 1e6)):
            if least_uv <= reach * scale <= 100 * least_uv and reach != 1:
                return scale, (
                    f'"{channel.label}" has no unit. It is taken as {guess}, '
                    f"because its range is ±{reach:g}. {remedy}."
                )
    raise ValueError(f"it has no unit, and its range suggests none. {remedy}")
