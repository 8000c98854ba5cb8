"""A new study folder: a DVC project with the settings that come with sominfer."""

import os
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path

from dvc.config import Config

from sominfer.errors import SominferError, listing
from sominfer.featurize.recipe import Recipe
from sominfer.study.stages import simulation_stage, stages_for, write_stages

PARAMS = """\
# The folder that holds real cohorts: ${data} in a cohort's YAML. It may be an absolute path.
data: data
# The seed of every experiment that does not state its own.
seed: 0
"""
SIMULATION_PARAMS = """\
# The simulated cohort: how many people, and the typical length of a recording.
simulation:
  people: 1000
  minutes: 10
  seed: 0
"""
_PIPELINE = """\
# `sominfer add FILE.yaml` writes the stages of a cohort or an experiment here.
stages: {}
"""
_IGNORED = {
    ".gitignore": ["/data", "/out/", "/dvc_plots/"],
    ".dvcignore": ["__pycache__"],
    ".dvc/.gitignore": ["/config.local", "/tmp", "/cache"],
}


def create_study(folder: Path, demo: bool = False) -> None:
    """Nothing that the folder already holds is overwritten."""
    files = {
        "params.yaml": PARAMS + SIMULATION_PARAMS * demo,
        **_shipped_configs(),
        "dvc.yaml": _PIPELINE,
    }
    taken = [name for name in files if (folder / name).exists()]
    if taken:
        raise SominferError(
            f"{folder}: already has {listing(reversed(taken), 3)}, which init would overwrite. "
            "Choose another folder, or extend this study with `sominfer add FILE.yaml`."
        )
    folder.mkdir(parents=True, exist_ok=True)
    _init_dvc(folder)
    for name, text in files.items():
        _append(folder / name, text)
    for name, lines in _IGNORED.items():
        file = folder / name
        present = file.read_text(errors="replace").splitlines() if file.exists() else []
        new = [line for line in lines if line not in present]
        _append(file, "\n" * bool(present and new) + "".join(f"{line}\n" for line in new))
    if demo:
        write_stages(folder, simulation_stage())
        for kind in ("cohorts", "experiments"):
            write_stages(folder, stages_for(folder / "configs" / kind / "simulated.yaml"))


def _init_dvc(folder: Path) -> None:
    tracked, is_new = _git_can_track(folder), not (folder / ".dvc").exists()
    if is_new:
        command = [sys.executable, "-P", "-m", "dvc", "init", "--subdir" if tracked else "--no-scm"]
        environment = os.environ | {"DVC_NO_ANALYTICS": "1"}
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise SominferError(f"{folder}: `dvc init` failed. Mend this:\n{done.stderr.strip()}")
    config = Config(str(folder / ".dvc"))
    if is_new:
        with config.edit() as shared:
            shared["core"] = {"analytics": "false", "check_update": "false"}
    if not tracked:
        # Local, because a copy of the study may come to lie where git does track it.
        with config.edit("local") as local:
            local["core"]["no_scm"] = "true"


def _shipped_configs() -> dict[str, str]:
    root = resources.files("sominfer.configs")
    files = {"configs/features.yaml": Recipe().as_yaml()}
    for kind in ("cohorts", "experiments"):
        for file in sorted((root / kind).iterdir(), key=str):
            if file.name.endswith(".yaml"):
                files[f"configs/{kind}/{file.name}"] = file.read_text(encoding="utf-8")
    return files


def _append(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a", encoding="utf-8") as out:
        out.write(text)


def _git_can_track(folder: Path) -> bool:
    """DVC refuses to run outside git, or where git ignores its files, unless told that it may."""
    if not shutil.which("git"):
        return False
    asked = subprocess.run(
        ["git", "check-ignore", "dvc.yaml", "dvc.lock", ".dvc/config"],
        cwd=folder,
        capture_output=True,
        check=False,
    )
    return asked.returncode == 1  # 0 is "ignored" and 128 "no repository"
