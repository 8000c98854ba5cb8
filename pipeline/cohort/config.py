"""A cohort YAML: where the recordings are, and how to read them."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from sominfer import configs
from sominfer.errors import SominferError, choices
from sominfer.featurize.recipe import Recipe
from sominfer.pipeline.recordings.channels import Channels, as_list
from sominfer.pipeline.recordings.find import Found, find_recordings
from sominfer.pipeline.recordings.parts import check_pattern
from sominfer.settings import Location, Settings, read_yaml, study_folder, validate
from sominfer.tables.table_format import Labels

PRESETS = Path(configs.__file__).parent / "presets"
_OneOrMany = BeforeValidator(as_list)


class Cohort(Settings):
    name: str
    source: Annotated[tuple[Location, ...], _OneOrMany]
    files: Annotated[tuple[str, ...], _OneOrMany] = ()
    exclude: Annotated[tuple[str, ...], _OneOrMany] = ()
    join: Annotated[tuple[Annotated[str, AfterValidator(check_pattern)], ...], _OneOrMany] = ()
    preset: str | None = None
    channels: Channels = Channels()
    require: Annotated[tuple[str, ...], _OneOrMany] = ()
    features: Location | None = None
    store: Location
    simulated: bool = False
    truth: Location | None = None
    physionet: str | None = None
    labels: Labels | None = None

    @model_validator(mode="after")
    def _names_are_in_the_table(self) -> Self:
        known = Recipe.from_blocks({}, "", tuple(self.channels.root))
        for role in self.channels.root:
            if role not in known.roles:
                raise ValueError(
                    f"channels.{role}: unknown key. {choices(role, known.roles)} "
                    "A further lead is named like eeg2 or eeg_frontal"
                )
        for name in self.require:
            if name not in known.signals:
                raise ValueError(f'require: no signal "{name}". {choices(name, known.signals)}')
        return self

    def recipe(self) -> Recipe:
        blocks = read_yaml(Path(self.features)) if self.features else {}
        return Recipe.from_blocks(blocks, self.features, tuple(self.channels.root))

    def find(self) -> Found:
        return find_recordings(self.source, self.files, self.exclude, self.join)


def load_cohort(path: str | Path) -> Cohort:
    """Read a cohort YAML. A preset supplies the roles that `channels` leaves out."""
    file = Path(path)
    study = study_folder(file)
    content = {"name": file.stem, **read_yaml(file)}
    if "variables" in content:
        raise SominferError(f"{file}: this is an experiment. Name a cohort's YAML instead.")
    content.setdefault("store", f"out/stores/{content['name']}.zarr")
    if (study / "configs/features.yaml").is_file():
        content.setdefault("features", "configs/features.yaml")
    content["channels"] = content.get("channels") or {}
    if content.get("preset") is not None and isinstance(content["channels"], dict):
        content["channels"] = preset_channels(str(content["preset"]), file) | content["channels"]
    return validate(Cohort, content, file, study)


def is_cohort_file(source: Any) -> bool:
    return Path(source).suffix.lower() in (".yaml", ".yml")


def preset_channels(name: str, origin: Path) -> dict[str, Any]:
    presets = {file.stem: file for file in sorted(PRESETS.glob("*.yaml"))}
    if name.casefold() not in presets:
        raise SominferError(f'{origin}: preset: there is no "{name}". {choices(name, presets)}')
    return dict(read_yaml(presets[name.casefold()])["channels"])
