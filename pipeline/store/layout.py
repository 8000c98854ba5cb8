"""What a store says of itself and of each recording, kept as attributes of its Zarr groups."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

from sominfer.errors import SominferError

FORMAT = 1
METADATA = "zarr.json"


@dataclass(frozen=True)
class Entry:
    """One stored recording. The mappings are by role, and have only the roles that were found."""

    seconds: int
    modalities: list[str]
    labels: dict[str, str]  # the channel, or "C4 minus M1"
    rates_hz: dict[str, float]
    usable: dict[str, float]  # the share of seconds
    masked_s: dict[str, dict[str, int]]  # by cause: missing, clipped, flat, disconnected
    swing: dict[str, float]  # the median peak-to-peak value in a second; µV for EEG and ECG
    warnings: list[str]
    signal_hash: str  # of the features and masks, so equal for one recording under two names


@dataclass
class Catalog:
    """The root group's attributes. `complete` is False while an ingest is changing the store."""

    recipe: dict[str, Any]
    channels: dict[str, Any]
    simulated: bool = False
    complete: bool = False
    entries: dict[str, Entry] = field(default_factory=dict)
    set_aside: dict[str, str] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        entries = {name: vars(self.entries[name]) for name in sorted(self.entries)}
        set_aside = dict(sorted(self.set_aside.items()))
        content = {"format": FORMAT, **vars(self), "entries": entries, "set_aside": set_aside}
        return group_metadata({"sominfer": content})

    @classmethod
    def from_bytes(cls, metadata: bytes, location: object) -> Self:
        try:
            content = json.loads(metadata)["attributes"]["sominfer"]
            version = content.pop("format")
            if version <= FORMAT:
                entries = {name: Entry(**entry) for name, entry in content["entries"].items()}
                return cls(**{**content, "entries": entries})
        except (ValueError, LookupError, TypeError, AttributeError):
            raise SominferError(
                f"{location}: not a store made by sominfer, or its {METADATA} is damaged. "
                "Check the path, or ingest into a new folder."
            ) from None
        raise SominferError(
            f"{location}: the store has format {version}, and this sominfer reads up to {FORMAT}. "
            "Upgrade sominfer."
        )


def group_metadata(attributes: dict[str, Any]) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()
