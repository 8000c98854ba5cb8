"""`sominfer.check`: what ingest, or an experiment, would read."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from sominfer.errors import SominferError
from sominfer.files import check_file, write_file
from sominfer.pipeline.check.draft import draft
from sominfer.pipeline.check.survey import Survey, check_cohort, check_files
from sominfer.pipeline.check.text import describe
from sominfer.pipeline.cohort.config import is_cohort_file, is_experiment

Place = str | PathLike[str]


@dataclass(frozen=True, repr=False)
class Check:
    """It prints as `text`. fault: why ingest or training would stop, if it would."""

    text: str
    fault: str | None
    set_aside: int = 0

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [self.text, self.fault]))


def check(
    source: Place | Sequence[Place],
    out: Place | None = None,
    *,
    overwrite: bool = False,
    **options: Any,
) -> Check:
    """Say what ingest, or an experiment, would read. No sample is read.

    Parameters
    ----------
    source : path or list of paths
        Folders or recordings, a cohort YAML, or an experiment.
    out : path, optional
        With folders or recordings: where to save the draft of their cohort YAML.
    overwrite : bool
        Replace an existing `out`.
    **options
        With folders or recordings: `labels`, `id`, `pattern`, `preset`, `exclude` and `join`, as
        the command's flags.

    Returns
    -------
    Check
        With `text`, `fault`, and the number of recordings that would be `set_aside`.

    Examples
    --------
    >>> si.check("edf", labels="labels.csv").set_aside
    0
    """
    if isinstance(source, str | PathLike):
        source = [source]
    sources = [fspath(one) for one in source]
    if not isinstance(options.get("labels"), str | PathLike | None):
        raise SominferError("labels: give the table's file, since the cohort's YAML must name it.")
    if any(map(is_cohort_file, sources)):
        if len(sources) > 1 or out or any(options.values()):
            raise SominferError("A YAML file is checked alone, without options: it holds them all.")
        if is_experiment(Path(sources[0])):
            return _check_experiment(Path(sources[0]))
        return _of_survey(check_cohort(Path(sources[0])), "")
    if out:
        check_file(Path(out), overwrite, [*sources, options.get("labels")])
    if options.get("labels"):
        options["labels"] = Path(options["labels"])
    survey = check_files(sources, **options)
    if survey.label_fault:
        return _of_survey(survey, "")
    if not out:
        heading = "Draft cohort YAML (--out FILE.yaml saves it):"
        return _of_survey(survey, f"{heading}\n\n{draft(survey, None)}")
    write_file(Path(out), draft(survey, Path(out)).encode())
    return _of_survey(
        survey,
        f"Wrote {out}. Read it, and name it in an experiment. To ingest it now:\n"
        f"  sominfer add {shlex.quote(fspath(out))}\n  dvc repro",
    )


def _of_survey(survey: Survey, ending: str) -> Check:
    fault = survey.label_fault
    if not (fault or survey.usable):
        fault = "As it stands, no recording would be stored. The reasons are above."
    return Check(f"{describe(survey)}\n\n{ending}".rstrip(), fault, len(survey.set_aside))


def _check_experiment(file: Path) -> Check:
    # Only now, so that a folder is checked without the wait for zarr.
    from sominfer.study.check_experiment import check_experiment

    return Check(*check_experiment(file))
