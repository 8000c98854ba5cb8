"""`sominfer init` and `sominfer add`: a study folder and its DVC stages."""

import shlex
import shutil
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from sominfer.errors import warn


def register(commands: Any) -> None:
    parser = commands.add_parser("init", help="make a study folder with dvc.yaml and configs")
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--demo", action="store_true", help="add the simulated cohort's stages")
    parser.set_defaults(run=_init)

    parser = commands.add_parser("add", help="write the DVC stages of a cohort or a training")
    parser.add_argument("files", metavar="FILE.yaml", type=Path, nargs="+")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--fetch", action="store_true", help="download the cohorts from PhysioNet")
    how.add_argument(
        "--check", action="store_true", help="fail on outdated stages; note an upgrade"
    )
    how.add_argument(
        "--settings", action="store_true", help="for DVC: copy the training keys to out/settings"
    )
    how.add_argument(
        "--link", action="store_true", help="for DVC: give a temporary copy the study's data"
    )
    parser.set_defaults(run=_add)


def _init(args: Namespace) -> int:
    from sominfer.study.create import create_study

    create_study(args.folder, args.demo)
    step = "dvc repro" if args.demo else "sominfer check FOLDER --out configs/cohorts/NAME.yaml"
    print(f"Made a study in {args.folder}. Next:\n  cd {shlex.quote(str(args.folder))}\n  {step}")
    if (args.folder / ".dvc/config.local").exists():
        print("Git does not track this folder. `dvc exp` needs that; all else works without it.")
    if not shutil.which("sominfer"):
        warn(
            "the stages call `sominfer`, which is not on PATH. Activate its environment, or "
            f"export PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH"
        )
    return 0


def _add(args: Namespace) -> int:
    from sominfer.study import stages

    if args.check or args.settings or args.link:
        for file in args.files:
            stages.check_stages(file)
            if not args.check:
                stages.link_data(stages.study_of(file))
                (stages.mark_linked if args.link else stages.copy_training_settings)(file)
        return 0
    for file in args.files:
        _validate(file)
    files = [needed for file in args.files for needed in (*stages.cohorts_of(file), file)]
    new = {file.absolute(): stages.stages_for(file, args.fetch) for file in files}
    for file, entries in new.items():
        stages.write_stages(stages.study_of(file), entries)
    names = [name for entries in new.values() for name in entries.stages]
    print(f"Wrote {', '.join(names)} to dvc.yaml. Next:\n  dvc repro")
    return 0


def _validate(file: Path) -> None:
    from sominfer.pipeline.cohort.config import load_cohort
    from sominfer.settings import load_settings
    from sominfer.study import stages

    if stages.is_experiment(file):
        from sominfer.training.experiment import Experiment

        load_settings(Experiment, file)
    elif stages.is_pretraining(file):
        from sominfer.training.experiment import Pretraining

        load_settings(Pretraining, file)
    else:
        load_cohort(file)
    for cohort in stages.cohorts_of(file):
        load_cohort(cohort)
