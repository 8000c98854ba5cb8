"""A finished report, as Python sees it."""

from functools import cached_property
from os import PathLike
from pathlib import Path

import pandas as pd

from sominfer.evaluation.report import files, wording
from sominfer.evaluation.report.figures import draw_each_row, draw_figures
from sominfer.evaluation.report.page import framed, render
from sominfer.evaluation.scoring.results import Results


class Report:
    """What `sominfer.evaluate` found. It prints as its summary, and a notebook shows its page.

    Attributes
    ----------
    predictions : pandas.DataFrame
        What predictions.csv holds: every method's answer for each scored row and variable.
    tables : dict of pandas.DataFrame
        What the folder tables/ holds, such as "metrics" and "gains". Of these, only "excluded"
        and "warnings" name people.
    flags : list of str
        What a reader must know before trusting a figure.
    """

    def __init__(
        self,
        content: wording.Report,
        results: Results,
        predictions: pd.DataFrame,
        personal_tables: dict[str, list[dict[str, str]]],
    ) -> None:
        self._content, self._results = content, results
        self.predictions = predictions
        tables = content["tables"] | personal_tables
        self.tables = {name: pd.DataFrame(rows) for name, rows in tables.items() if rows}
        self.flags: list[str] = content["flags"]

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the page, tables, predictions and figures, as `sominfer evaluate --out` does."""
        figures = self._figures | draw_each_row(self._content, self._results)
        files.write_report(
            self._content,
            self._page,
            figures,
            self.tables,
            self.predictions,
            Path(folder),
            overwrite,
        )

    @cached_property
    def _figures(self) -> dict[str, dict[str, bytes]]:
        return draw_figures(self._content, self._results)

    @cached_property
    def _page(self) -> str:
        return render(self._content, {name: f["svg"].decode() for name, f in self._figures.items()})

    def __repr__(self) -> str:
        return "\n\n".join([wording.summary(self._content), *(f"Note: {f}" for f in self.flags)])

    def _repr_html_(self) -> str:
        return framed(self._page, "sominfer report")
