"""A study's record of the sominfer that runs it. Its stages depend on this file."""

from pathlib import Path

from sominfer import __version__
from sominfer.code_digest import PACKAGE, code_digest
from sominfer.errors import warn
from sominfer.files import write_file

REQUIREMENTS = "requirements-sominfer.txt"


def is_checkout(study: Path) -> bool:
    """There the stages depend on the source files themselves."""
    return (study / "sominfer").resolve() == PACKAGE.resolve()


def record_version(study: Path) -> None:
    file = study / REQUIREMENTS
    now = f"sominfer=={__version__}  # code {code_digest()}"
    lines = file.read_text(errors="replace").splitlines() if file.exists() else []
    if now in lines:
        return
    before = [line for line in lines if line.startswith("sominfer")]
    kept = [line for line in lines if line not in before] or [
        f"# The sominfer that runs this study, for `pip install -r {REQUIREMENTS}`."
    ]
    write_file(file, "\n".join([*kept, now, ""]).encode())
    if before:
        warn(
            f'{file}: now says "{now}", in place of "{before[0]}". Every stage that ran before '
            "is out of date: run `dvc repro` until it has nothing left to do."
        )
