"""Give the temporary copy that `dvc exp run --temp` or `--queue` makes the study's data.

That copy has only what git tracks or DVC caches: no recordings and no stores.
"""

import os
import shutil
from pathlib import Path

from sominfer.settings import read_yaml
from sominfer.study.stages import paths_of


def link_data(study: Path) -> None:
    """A link for each file, not each folder: so a stage that runs again replaces only links."""
    original = Path(os.environ.get("DVC_ROOT", study)).resolve()
    if not study.resolve().is_relative_to((original / ".dvc/tmp").resolve()):
        return
    stages = (read_yaml(study / "dvc.yaml").get("stages") or {}).values()
    # Sorted, so that a folder comes before the files in it.
    for path in sorted({path for stage in stages for path in paths_of(stage, study)}):
        source, place = original / path, Path(os.path.normpath(study / path))
        if place.is_relative_to(study) and source.exists() and not os.path.lexists(place):
            place.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, place, copy_function=os.symlink)
            else:
                place.symlink_to(source)
