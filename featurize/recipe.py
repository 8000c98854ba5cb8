"""The settings that turn samples into features. The defaults equal configs/features.yaml."""

from typing import Self

from pydantic import Field, model_validator

from sominfer.settings import Settings


class Spectrogram(Settings):
    """A band of power density, and the rules that mask its unusable seconds."""

    low_hz: float = Field(default=0.5, gt=0)
    high_hz: float = Field(default=32.0, gt=0)
    step_hz: float = Field(default=0.5, ge=0.01)
    window_s: float = Field(default=2.0, ge=0.25, le=30)
    flat_s: int = Field(default=1, ge=1)
    clipped_share: float = Field(default=0.25, gt=0, le=1)
    min_uv: float = Field(default=1.0, ge=0)
    max_uv: float = Field(default=5000.0, gt=0)
    disconnected_s: int = Field(default=5, ge=1)

    @property
    def bins(self) -> int:
        return round((self.high_hz - self.low_hz) / self.step_hz) + 1

    @property
    def frequencies_hz(self) -> list[float]:
        return [self.low_hz + row * self.step_hz for row in range(self.bins)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 1 <= self.bins <= 512:
            raise ValueError(f"low_hz, high_hz and step_hz give {self.bins} bins; use 1 to 512")
        if abs(self.frequencies_hz[-1] - self.high_hz) > 1e-6:
            raise ValueError("high_hz must be low_hz plus a whole number of step_hz")
        if self.min_uv >= self.max_uv:
            raise ValueError("min_uv must be less than max_uv")
        return self


class EcgSpectrogram(Spectrogram):
    high_hz: float = Field(default=11.0, gt=0)
    flat_s: int = Field(default=3, ge=1)
    min_uv: float = Field(default=20.0, ge=0)
    max_uv: float = Field(default=50000.0, gt=0)
    disconnected_s: int = Field(default=10, ge=1)


class Breathing(Settings):
    """The three breathing traces. Their masks wait longer, because an apnoea is flat too."""

    rate_hz: int = Field(default=10, ge=1, le=100)
    limit: float = Field(default=20.0, gt=0, le=10000)
    flat_s: int = Field(default=30, ge=2)
    clipped_share: float = Field(default=0.5, gt=0, le=1)
    clipped_s: int = Field(default=10, ge=1)
    min_share: float = Field(default=0.05, ge=0, lt=1)
    disconnected_s: int = Field(default=180, ge=1)


class Recipe(Settings):
    eeg: Spectrogram = Spectrogram()
    ecg: EcgSpectrogram = EcgSpectrogram()
    breathing: Breathing = Breathing()

    def shapes(self) -> dict[str, tuple[int, int, int]]:
        """For each modality: its rows, its columns a second, and the rows of its mask."""
        return {
            "eeg": (self.eeg.bins, 1, 1),
            "ecg": (self.ecg.bins, 1, 1),
            "breathing": (3, self.breathing.rate_hz, 3),
        }
