"""The forms that a signal can take, each with its block of a recipe. No numpy here."""

from typing import ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from sominfer.settings import Settings

View = Literal["spectrogram", "waveform", "level"]
"""How an array is drawn, and described to an encoder."""


class Shape(NamedTuple):
    """A signal's array is (rows, rate * seconds), and its mask (mask_rows, seconds)."""

    rows: int
    rate: int
    mask_rows: int


class Form(Settings):
    """How a channel's samples become an array and a mask.

    derived: it is what a detector finds in a lead that has a signal of its own too.
    value_unit: of its array, where that is not the channel's.
    repairs: settings that only change what is made of a faulty signal, each with the value that
        turns it off. A model accepts a store whatever they are.
    additions: the same for the other settings that an older store or model lacks.
    ranges: pairs of settings, of which the first must be the less.
    """

    view: ClassVar[View]
    derived: ClassVar[bool] = False
    value_unit: ClassVar[str] = ""
    repairs: ClassVar[dict[str, float]] = {}
    additions: ClassVar[dict[str, float]] = {}
    ranges: ClassVar[tuple[tuple[str, str], ...]] = ()

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for low, high in self.ranges:
            if getattr(self, low) >= getattr(self, high):
                raise ValueError(f"{low} must be less than {high}")
        return self

    @property
    def least_hz(self) -> float:
        """The lowest sampling rate that it can be made from."""
        return 1.0

    @property
    def full_hz(self) -> float:
        """The lowest sampling rate that gives all of it."""
        return self.least_hz

    def shape(self, roles: int) -> Shape:
        return Shape(roles, 1, roles)

    def summary(self) -> str:
        return "one value a second"


class Spectrogram(Form):
    """Power density in dB re 1 µV²/Hz, one column a second."""

    view = "spectrogram"
    repairs: ClassVar[dict[str, float]] = {"hum_fraction": 1, "movement_ratio": 0, "partial": False}
    ranges = (("min_uv", "max_uv"),)

    low_hz: float = Field(default=0.5, gt=0)
    high_hz: float = Field(default=32.0, gt=0)
    step_hz: float = Field(default=0.5, ge=0.01)
    window_s: float = Field(
        default=2.0, ge=0.25, le=30, description="a Hann window, centred on the second's middle"
    )
    flat_s: int = Field(default=1, ge=1, description="masked: one value for this long")
    clipped_share: float = Field(
        default=0.25, gt=0, le=1, description="masked: this fraction of a second at the range's end"
    )
    min_uv: float = Field(default=1.0, ge=0, description="masked: an amplitude under min_uv")
    max_uv: float = Field(default=5000.0, gt=0, description="  or over max_uv in every second")
    disconnected_s: int = Field(default=5, ge=1, description="  for this long")
    hum_fraction: float = Field(
        default=0.999, gt=0.5, le=1, description="masked: more of the variance is mains hum; 1: off"
    )
    movement_ratio: float = Field(
        default=4.0, ge=0, description="masked: fast, and this many times the usual size; 0: off"
    )
    partial: bool = Field(default=True, description="a slower lead gives the bins that it has")

    @property
    def bins(self) -> int:
        return round((self.high_hz - self.low_hz) / self.step_hz) + 1

    @property
    def frequencies_hz(self) -> list[float]:
        return [self.low_hz + row * self.step_hz for row in range(self.bins)]

    @property
    def least_hz(self) -> float:
        if not self.partial:
            return self.full_hz
        # A channel too slow to hold delta waves is an envelope or a trend.
        return min(self.full_hz, max(8, 2 * self.low_hz))

    @property
    def full_hz(self) -> float:
        return 2 * self.high_hz

    def up_to(self, nyquist_hz: float) -> Self:
        """With only the bins that a lead can have."""
        high_hz = max(hz for hz in self.frequencies_hz if hz <= nyquist_hz + 1e-6)
        if high_hz == self.frequencies_hz[-1]:
            return self
        return self.model_copy(update={"high_hz": high_hz})

    def shape(self, roles: int) -> Shape:
        return Shape(self.bins, 1, 1)

    def summary(self) -> str:
        return f"spectrogram, {self.low_hz:g} to {self.high_hz:g} Hz"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 1 <= self.bins <= 512:
            raise ValueError(f"low_hz, high_hz and step_hz give {self.bins} bins; use 1 to 512")
        if abs(self.frequencies_hz[-1] - self.high_hz) > 1e-6:
            raise ValueError("high_hz must be low_hz plus a whole number of step_hz")
        if 0 < self.movement_ratio <= 1:
            raise ValueError("movement_ratio must be over 1, or 0 to mask no movement")
        return self


class Waveform(Form):
    """Traces of any sensor's make: minus the median, over the interquartile range."""

    view = "waveform"

    rate_hz: int = Field(default=10, ge=1, le=100)
    limit: float = Field(
        default=20.0, gt=0, le=10000, description="values are cut off at plus and minus this"
    )
    flat_s: int = Field(default=30, ge=2, description="masked: one value for this long")
    clipped_share: float = Field(
        default=0.5, gt=0, le=1, description="masked: this fraction of every second clipped"
    )
    clipped_s: int = Field(default=10, ge=1, description="  for this long")
    min_share: float = Field(
        default=0.05, ge=0, lt=1, description="masked: under this fraction of the usual amplitude"
    )
    disconnected_s: int = Field(default=180, ge=1, description="  for longer than an apnoea lasts")

    def shape(self, roles: int) -> Shape:
        return Shape(roles, self.rate_hz, roles)

    def summary(self) -> str:
        return f"waveform at {self.rate_hz} Hz"


class Level(Form):
    """The mean of each second, in the channel's own unit."""

    view = "level"

    low: float = Field(default=-60000.0, ge=-60000, description="masked: a value under this")
    high: float = Field(default=60000.0, le=60000, description="masked: a value over this")


class Oximetry(Form):
    """Each second's median in percent, with the oximeter's drop-outs masked.

    Changes are in percentage points.
    """

    view = "level"
    repairs: ClassVar[dict[str, float]] = {"plateaus": False}
    ranges = (("min_percent", "max_percent"),)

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

    @property
    def least_hz(self) -> float:
        return 0.1

    def summary(self) -> str:
        return "percent, one value a second"


class Muscle(Form):
    """Each second's RMS above about 10 Hz, in dB re 1 µV."""

    view = "level"
    value_unit = "dB re 1 µV"

    flat_s: int = Field(default=30, ge=2, description="masked: one value for this long")
    clipped_share: float = Field(
        default=0.25, gt=0, le=1, description="masked: this fraction of a second at the range's end"
    )

    def summary(self) -> str:
        return "amplitude in dB, one value a second"


class Heart(Form):
    """An ECG lead's beats: their times, their shape, and the rate in each second.

    Amplitudes are peak to peak, at 5 to 30 Hz.
    """

    view = "level"
    value_unit = "bpm"
    derived = True
    repairs: ClassVar[dict[str, float]] = {"pacing": False}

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

    @property
    def least_hz(self) -> float:
        return 60.0

    def summary(self) -> str:
        return "beat times and shapes, and beats a minute"


class Waves(Form):
    """An EEG lead's spindles and slow waves, counted in each second."""

    view = "level"
    value_unit = "count"
    derived = True
    additions: ClassVar[dict[str, float]] = {"spindle_of_total": 0, "either_polarity": False}
    ranges = (
        ("spindle_low_hz", "spindle_high_hz"),
        ("spindle_min_s", "spindle_max_s"),
        ("slow_min_uv", "slow_max_uv"),
        ("slow_min_s", "slow_max_s"),
    )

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

    @property
    def least_hz(self) -> float:
        return 60.0

    def shape(self, roles: int) -> Shape:
        return Shape(2, 1, 1)

    def summary(self) -> str:
        return "counts in each second"


EEG_SPECTROGRAM = Spectrogram()
ECG_SPECTROGRAM = Spectrogram(high_hz=11, flat_s=3, min_uv=20, max_uv=50000, disconnected_s=10)

FORMS: dict[str, type[Form]] = {
    form.__name__: form for form in (Spectrogram, Waveform, Level, Oximetry, Muscle, Heart, Waves)
}
