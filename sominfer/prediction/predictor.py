"""The public face of a trained model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

import pandas as pd

from sominfer.errors import SominferError, listing
from sominfer.files import check_file
from sominfer.pipeline.cohort.dataset import Dataset, as_dataset
from sominfer.pipeline.cohort.plain_table import Asked
from sominfer.prediction.embedding import embed
from sominfer.prediction.fill_table import is_table, read_questions
from sominfer.prediction.folder.question import TRAINED_ON, FolderQuestion, is_folder
from sominfer.prediction.model import Method, Model
from sominfer.prediction.one_night import ask_about
from sominfer.prediction.rows import Rows
from sominfer.prediction.saved.donor import donor_of
from sominfer.prediction.saved.saving import load_model, save_model
from sominfer.prediction.trained_on import trained_on
from sominfer.tables.names import find_column
from sominfer.tables.recode import recode

if TYPE_CHECKING:
    from mne.io import BaseRaw

    from sominfer.evaluation.explain.explanation import Explanation

Question: TypeAlias = "pd.DataFrame | Dataset | str | PathLike[str] | BaseRaw | None"


class Predictor:
    """A trained model. Get one from `sominfer.fit` or `sominfer.load`.

    Examples
    --------
    >>> si.load("model")
    <sominfer model of energy, pain; signals: eeg, ecg, breathing>
    """

    def __init__(self, model: Model) -> None:
        self._model = model

    def __repr__(self) -> str:
        names, signals = self._model.schema.names, self._model.modalities
        return f"<sominfer model of {listing(names)}; signals: {listing(signals) or 'none'}>"

    def infer(
        self,
        data: Question = None,
        targets: Sequence[str] | None = None,
        *,
        method: Method = "posterior",
        coverage: float = 0.9,
        known: Mapping[str, object] | None = None,
        channels: Mapping[str, str] | None = None,
        annotations: Sequence[str | PathLike[str]] | str | PathLike[str] = (),
        signals: str | PathLike[str] | None = None,
        id: str | None = None,
        labels: str | PathLike[str] | None = None,
        pattern: str | None = None,
        exclude: Sequence[str] = (),
        join: Sequence[str] = (),
        mark_trained: bool = False,
        plot: str | PathLike[str] | None = None,
    ) -> pd.DataFrame:
        """Infer whatever is not known, with its uncertainty.

        Parameters
        ----------
        data : DataFrame, Dataset, path or mne.io.Raw, optional
            Rows to fill in; a table's file or a cohort YAML; a folder; or one recording.
        targets : list of str, optional
            Variables to infer in every row, ignoring any value that `data` has for them. By
            default, known cells are kept and each row's empty ones are filled.
        method : {"posterior", "map", "joint", "forward"}
            The posterior, or a point estimate. "map" is the paper's.
        coverage : float
            The probability between NAME_low and NAME_high.
        known : dict, optional
            With one recording or with no `data`: the facts that are known of that person.
        channels : dict, optional
            With a recording or a folder: the label for a role, such as ``{"eeg": "C3-M2"}``.
        annotations : path or list of paths, optional
            With one recording: its hypnogram, if that does not lie beside it under its name.
        signals, id : optional
            With a table's file: the store of its recordings, and the column that names them if
            that is not as in training.
        labels : path, optional
            With a folder: the table of known facts. Its ids and codes are found out.
        pattern, exclude, join : optional
            With a folder: a recording's name, such as "psg-{id}"; globs of files to leave out;
            and patterns for the files of one night, such as "{id}_part*".
        mark_trained : bool
            Add the column `trained_on` for a DataFrame or Dataset too. A file's answers have it.
        plot : path, optional
            With one recording: draw it, and what the first target rests on, as PNG, SVG or PDF.

        Returns
        -------
        pandas.DataFrame
            On the index of `data`. Each variable has its own column, then NAME_sd, NAME_low and
            NAME_high, or NAME_p_LEVEL for each level. A time to an event has only
            NAME_risk_HORIZON. A file's other columns come first.

        Examples
        --------
        >>> model = si.load("model")
        >>> list(model.infer("edf/simulated0-200001.edf", ["pain"], known={"age": 63}))
        ['pain', 'pain_sd', 'pain_low', 'pain_high']
        >>> filled = model.infer("labels.csv", ["pain"], signals="nights.zarr")
        >>> filled[["id", "pain_low", "pain_high"]].shape
        (12, 3)
        >>> set(model.infer("edf", ["pain"], labels="labels.csv")["trained_on"])
        {'yes'}
        """
        model = self._model
        files = [annotations] if isinstance(annotations, str | PathLike) else annotations
        question = targets, method, coverage
        if plot and (is_folder(data) or is_table(data) or isinstance(data, pd.DataFrame | Dataset)):
            raise SominferError("plot goes with one recording.")
        if is_folder(data):
            from sominfer.prediction.folder.read import read_folder  # only this needs ingest

            if known or files or signals:
                raise SominferError("known, annotations and signals do not go with a folder.")
            table = Path(labels) if labels else None
            folder = FolderQuestion(Path(data), table, id, pattern, channels or {}, exclude, join)
            with read_folder(model, folder) as (asked, _):
                filled = self._filled(asked, *question, by_id="maybe")
            return filled.assign(recording=asked.data.ids).reset_index(drop=True)
        if labels or pattern or exclude or join:
            raise SominferError(f"labels, pattern, exclude and join go with a folder: {data!r:.80}")
        is_rows = isinstance(data, pd.DataFrame | Dataset) or is_table(data)
        if is_rows and (known or channels or files):
            raise SominferError(
                "known, channels and annotations go with one recording. Put facts in the table."
            )
        if is_table(data):
            return self._filled(read_questions(model, Path(data), signals, id), *question)
        if signals or id:
            raise SominferError("signals and id go with a table's file. Else give them to Dataset.")
        if isinstance(data, pd.DataFrame | Dataset):
            rows = self._rows(data, targets)
            answers = model.tabulate(rows, *question)
            if mark_trained:
                read = as_dataset(data).with_table(rows.table)
                answers[TRAINED_ON] = trained_on(model, read, None, "yes").to_numpy()
            return answers
        person = ask_about(model, data, known or {}, channels or {}, list(map(Path, files)))
        if plot:
            from sominfer.evaluation.explain.one_night import plot_night

            check_file(Path(plot), [data] if isinstance(data, str | PathLike) else [], picture=True)
            plot_night(model, person, targets or (), Path(plot))
        return model.tabulate(person.rows, *question)

    def embed(self, nights: Dataset | str | PathLike[str]) -> pd.DataFrame:
        """What the encoder makes of each night, for use in another analysis.

        Parameters
        ----------
        nights : path or Dataset
            A store or a cohort YAML, of which every recording is used; or a Dataset's rows.

        Returns
        -------
        pandas.DataFrame
            `id`, then a column for each dimension: `e1`, `e2` and so on. No number is missing.

        Examples
        --------
        >>> list(si.load("model").embed("nights.zarr"))[:3]
        ['id', 'e1', 'e2']
        """
        from sominfer.pipeline.cohort.pool import all_nights  # a plain table needs no zarr

        model = self._model
        data = nights if isinstance(nights, Dataset) else all_nights([str(nights)])
        return embed(donor_of(model), data.with_lights_as(model.record.formats), model.device)

    def explain(
        self,
        data: pd.DataFrame | Dataset | str | PathLike[str] | None = None,
        *,
        signals: str | PathLike[str] | None = None,
        out: str | PathLike[str] | None = None,
        people: int = 400,
    ) -> Explanation:
        """Weigh each signal, stage, EEG band and third of the night, for each variable.

        Parameters
        ----------
        data : DataFrame, Dataset or path, optional
            People that the model has not seen. By default, those that `sominfer train` held out.
        signals : path or URL, optional
            The store with a table's recordings.
        out : path, optional
            A folder for the page, the table and the figure.
        people : int
            Use a sample of at most this many.

        Returns
        -------
        Explanation
            With `table`, `flags` and `save`. A notebook shows it as the page.

        Examples
        --------
        >>> found = si.load("model").explain("labels.csv", signals="nights.zarr", people=3)
        >>> list(found.table)[:3]
        ['variable', 'aspect', 'part']
        """
        from sominfer.evaluation.explain.explanation import explain_to

        return explain_to(out, self._model, data, signals, people)

    def sample(self, data: pd.DataFrame | Dataset, n: int = 100, *, seed: int = 0) -> pd.DataFrame:
        """Draw every row's unknown variables jointly.

        Parameters
        ----------
        data : DataFrame or Dataset
            Rows whose known cells are kept.
        n : int
            The number of draws for each row.
        seed : int
            The same seed gives the same draws.

        Returns
        -------
        pandas.DataFrame
            One column for each variable, indexed by the row and then by `draw`.

        Examples
        --------
        >>> person = pd.DataFrame({"age": [63], "energy": [40], "pain": [None]})
        >>> si.load("model").sample(person, 500).shape
        (500, 2)
        """
        return self._model.sample(self._rows(data), n, seed)

    def measure_next(self, data: pd.DataFrame | Dataset, target: str) -> pd.DataFrame:
        """Rank the unknowns by how much learning each would narrow a target.

        Parameters
        ----------
        data : DataFrame or Dataset
            Rows with whatever is known so far.
        target : str
            The variable to be narrowed.

        Returns
        -------
        pandas.DataFrame
            The fraction of the target's variance that each other variable is expected to remove,
            the most useful on average first. NaN where a variable is known.

        Examples
        --------
        >>> person = pd.DataFrame({"age": [63], "energy": [None], "pain": [None]})
        >>> list(si.load("model").measure_next(person, "pain"))
        ['energy']
        """
        return self._model.narrowing(self._rows(data, [target]), target)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model's folder.

        Parameters
        ----------
        folder : path
            New, empty or an earlier model's. One that holds anything else is refused.

        Examples
        --------
        >>> si.load("model").save("copy")
        """
        save_model(self._model, Path(folder))

    def _filled(
        self,
        asked: Asked,
        targets: Sequence[str] | None,
        method: Method,
        coverage: float,
        by_id: str = "yes",
    ) -> pd.DataFrame:
        model, table = self._model, asked.data.table
        answers = model.tabulate(model.ask(asked.data, targets), targets, method, coverage)
        answers[TRAINED_ON] = trained_on(model, asked.data, asked.saved, by_id).to_numpy()
        answered = [find_column(table, name) for name in answers]
        return table.drop(columns=answered, errors="ignore").join(answers)

    def _rows(self, data: pd.DataFrame | Dataset, targets: Sequence[str] | None = None) -> Rows:
        # A DataFrame may be recoded already, and replacing twice would change it. Blanking cannot.
        formats = [
            how.after_renaming().model_copy(update={"replace": {}})
            for how in self._model.record.formats
        ]
        data = as_dataset(data)
        return self._model.ask(data.with_table(recode(data.table, formats, data.origin)), targets)


def load(
    folder: str | PathLike[str], *, trust: bool = False, accelerator: Literal["cpu", "cuda"] = "cpu"
) -> Predictor:
    """Open a saved model.

    Parameters
    ----------
    folder : path
        What `sominfer train --out` or `Predictor.save` wrote, in this release or an earlier one.
    trust : bool
        Let the model import its encoder from its own folder, and allocate whatever it asks for.
        By default the folder is only data.
    accelerator : {"cpu", "cuda"}
        Where it answers.

    Returns
    -------
    Predictor

    Examples
    --------
    >>> model = si.load("model")
    """
    model = load_model(Path(folder), trust)
    model.use(accelerator)
    return Predictor(model)
