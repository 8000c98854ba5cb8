"""The thresholds of each detector and of the masks for hum, movement and drop-outs."""

from typing import Self

from pydantic import Field, model_validator

from sominfer.settings import Settings


def _check_order(rules: Settings, low: str, high: str) -> None:
    if getattr(rules, low) >= getattr(rules, high):
        raise ValueError(f"{low} must be less than {high}")


class BeatRules(Settings):
    """Which detections are heartbeats. Amplitudes are peak to peak, at 5 to 30 Hz."""

    min_qrs_mv: float = Field(default=0.02, gt=0, description="The least QRS amplitude.")
    min_qrs_fraction: float = Field(
        default=0.3, ge=0, lt=1, description="The least QRS amplitude, over that of nearby beats."
    )
    min_qrs_to_noise: float = Field(
        default=8.0,
        ge=0,
        description="The least amplitude of nearby beats, over the median absolute signal.",
    )
    pacing: bool = Field(default=True, description="Whether to look past a pacemaker's spikes.")


class IntervalRules(Settings):
    """Which intervals between beats are normal."""

    min_s: float = Field(default=0.3, gt=0, description="The shortest normal interval.")
    max_s: float = Field(default=2.0, gt=0, description="The longest normal interval.")
    max_deviation: float = Field(
        default=0.2, gt=0, description="The most that one may differ from the local median."
    )
    neighbours: int = Field(
        default=5, ge=1, le=50, description="The intervals on each side in the local median."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_order(self, "min_s", "max_s")
        return self


class WaveRules(Settings):
    """What counts as a sleep spindle, and what as a slow wave."""

    spindle_low_hz: float = Field(default=11.0, ge=8, description="The sigma band's lower edge.")
    spindle_high_hz: float = Field(default=16.0, le=20, description="Its upper edge.")
    spindle_fraction: float = Field(
        default=0.4, gt=0, lt=1, description="The least sigma power, over that at 4.5 to 30 Hz."
    )
    spindle_of_total: float = Field(
        default=0.2, ge=0, lt=1, description="The same in the 2 s around, over that at 1 to 30 Hz."
    )
    spindle_ratio: float = Field(
        default=2.0, ge=1, description="The least sigma RMS, over its median in the 30 s around."
    )
    spindle_min_s: float = Field(default=0.5, gt=0, description="The shortest spindle.")
    spindle_max_s: float = Field(default=2.5, le=10, description="The longest spindle.")
    slow_trough_uv: float = Field(default=40.0, ge=0, description="The least depth of a trough.")
    slow_min_uv: float = Field(default=75.0, gt=0, description="The least from trough to crest.")
    slow_max_uv: float = Field(default=350.0, gt=0, description="The most from trough to crest.")
    slow_min_s: float = Field(default=0.3, gt=0, description="The shortest negative half-wave.")
    slow_max_s: float = Field(default=1.5, le=5, description="The longest negative half-wave.")
    either_polarity: bool = Field(
        default=True, description="Whether to invert a lead that then has more slow waves."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_order(self, "spindle_low_hz", "spindle_high_hz")
        _check_order(self, "spindle_min_s", "spindle_max_s")
        _check_order(self, "slow_min_uv", "slow_max_uv")
        _check_order(self, "slow_min_s", "slow_max_s")
        return self


class HumRules(Settings):
    """When a second holds little but mains hum."""

    min_fraction: float = Field(
        default=0.999,
        gt=0.5,
        le=1,
        description="The fraction of a second's variance that hum must exceed. 1 masks nothing.",
    )
    max_rest_uv: float = Field(
        default=2.0, ge=0, description="Or the RMS that is left beside hum, at most."
    )


class MovementRules(Settings):
    """When a second is gross movement. Both its amplitude and its fast activity must stand out."""

    amplitude_ratio: float = Field(
        default=4.0, gt=1, description="The least peak-to-peak amplitude, over the local median."
    )
    rise_db: float = Field(
        default=15.0,
        gt=0,
        description="The least rise of the spectrogram's upper half above its local median.",
    )
    min_s: int = Field(default=2, ge=1, description="The fewest such seconds in a row.")
    baseline_s: int = Field(
        default=300, ge=30, le=1800, description="The span of the local medians."
    )


class OximetryRules(Settings):
    """Which seconds of SpO2 are drop-outs. Changes are in percentage points."""

    min_percent: float = Field(default=30.0, ge=0, description="The lowest true reading.")
    max_percent: float = Field(default=100.5, gt=0, description="The highest true reading.")
    max_step: float = Field(default=10.0, gt=0, description="The most true change in a second.")
    ramp_step: float = Field(
        default=1.5, gt=0, description="The change a second beyond which a drop-out has a ramp."
    )
    island_s: int = Field(
        default=30, ge=0, description="The longest dip between two jumps that is masked whole."
    )
    plateaus: bool = Field(
        default=True, description="Whether a false plateau at a floor or a ceiling is masked."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_order(self, "min_percent", "max_percent")
        return self
