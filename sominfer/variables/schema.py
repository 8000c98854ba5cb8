"""The variables, their codings and their graph. Fitted on training rows, saved with the model."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sominfer.errors import SominferError, choices, listing
from sominfer.settings import Settings, validate
from sominfer.tables.names import UNNAMED, find_column
from sominfer.variables import CENSORED
from sominfer.variables.anonymity import People
from sominfer.variables.columns import (
    Column,
    Floats,
    Variable,
    check_levels,
    fit_column,
    fit_survival,
    has_levels,
)

MAX_VARIABLES = 256
MAX_COVARIATES = 8192
# Far enough out to change no sensible answer, near enough that float32 squares stay finite.
MAX_STANDARD = 1e4

Declared = Variable | str | Mapping[str, Any]


class Schema(Settings):
    """`variables` are scalar columns in topological order, and `parents` index into them.

    `vectors` gives the columns of each vector-valued variable.
    """

    variables: tuple[Column, ...]
    parents: tuple[tuple[int, ...], ...]
    covariates: tuple[Column, ...] = ()
    vectors: dict[str, tuple[str, ...]] = {}  # noqa: RUF012

    @classmethod
    def fit(
        cls,
        table: pd.DataFrame,
        variables: Sequence[Declared],
        covariates: Sequence[Declared] = (),
        graph: Literal["chain", "none"] = "chain",
        origin: str = UNNAMED,
        people: People | None = None,
    ) -> Self:
        """With `graph="none"` no variable has a parent, whatever is declared.

        people: whose each row is. By default, each is its own person.
        """
        owners = np.arange(len(table), dtype=object) if people is None else people
        specs = [validate(Variable, given, "variables") for given in variables]
        always = [validate(Variable, given, "covariates") for given in covariates]
        check_names(specs, always)
        specs = _topological(specs)

        def fit_all(group: list[Variable], covariate: bool) -> Iterator[Column]:
            for spec in group:
                for name in _members(spec):
                    if spec.survival:
                        yield fit_survival(table, name, spec.survival, origin)
                    else:
                        cells = _cells(table, name, origin)
                        yield fit_column(cells, owners, name, spec, origin, covariate)

        columns = tuple(fit_all(specs, covariate=False))
        return cls(
            variables=columns,
            parents=_parents(specs) if graph == "chain" else ((),) * len(columns),
            covariates=tuple(fit_all(always, covariate=True)),
            vectors={spec.name: spec.columns for spec in specs if spec.columns},
        )

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.variables]

    @cached_property
    def columns(self) -> dict[str, Column]:
        """Variables and covariates by name."""
        return {column.name: column for column in (*self.variables, *self.covariates)}

    @property
    def headers(self) -> list[str]:
        """The columns of a table that are read."""
        return list(dict.fromkeys(h for column in self.columns.values() for h in column.headers))

    def unlisted(self, table: pd.DataFrame) -> list[str]:
        """The variables for which the table has no column."""
        return [
            column.name
            for column in self.variables
            if all(find_column(table.columns, header) is None for header in column.headers)
        ]

    @property
    def covariate_width(self) -> int:
        return sum(_encoded_width(column) for column in self.covariates)

    @property
    def gap_flags(self) -> list[int]:
        """The places, among the encoded covariates, of those that flag a gap."""
        ends = accumulate(_encoded_width(column) for column in self.covariates)
        return [end - 1 for end, c in zip(ends, self.covariates, strict=True) if c.had_gaps]

    def positions(self, names: Iterable[str]) -> list[int]:
        """Where the named variables are. A vector's name stands for all its columns."""
        if isinstance(names, str):
            names = [names]
        own = self.names
        valid = [*own, *self.vectors]
        found = []
        for given in names:
            name = find_column(valid, given)
            if name is None:
                raise SominferError(f'"{given}" is not a variable. {choices(given, valid)}')
            found += [own.index(member) for member in self.vectors.get(name, (name,))]
        return list(dict.fromkeys(found))

    def codes(self, table: pd.DataFrame, strict: bool = False, origin: str = UNNAMED) -> Floats:
        """(rows, variables): a level's index or the number itself. NaN if empty or absent."""
        codes = np.full((len(table), len(self.variables)), np.nan)
        unlisted = set(self.unlisted(table))
        for i, column in enumerate(self.variables):
            if column.name in unlisted:
                continue
            if column.survival:
                codes[:, i] = column.survival.codes(table, origin)
            else:
                codes[:, i] = column.codes(_cells(table, column.name, origin), origin, strict)
        return codes

    def check_outcomes(self, table: pd.DataFrame, origin: str) -> None:
        """Refuse a cohort whose times to an event training would refuse."""
        unlisted = self.unlisted(table)
        for column in self.variables:
            if column.survival and column.name not in unlisted:
                column.survival.check_cohort(table, origin)

    def standardise(self, codes: Floats) -> NDArray[np.float32]:
        """Codes as the network takes them: level indices stay, and numbers are standardised."""
        values = codes.copy()
        for i, column in enumerate(self.variables):
            if not column.discrete:
                values[:, i] = _standard(column, codes[:, i])
            if column.survival:
                values[codes[:, i] < 0, i] += CENSORED
        return values.astype(np.float32)

    def encode(self, table: pd.DataFrame, origin: str = UNNAMED) -> NDArray[np.float32]:
        return self.standardise(self.codes(table, origin=origin))

    def encode_covariates(self, table: pd.DataFrame, origin: str = UNNAMED) -> NDArray[np.float32]:
        """(rows, covariate_width). A gap takes the training mean, flagged if training had gaps."""
        parts = [np.empty((len(table), 0))]
        for column in self.covariates:
            codes = column.codes(_cells(table, column.name, origin), origin)[:, None]
            is_gap = np.isnan(codes) | column.wild(codes)
            if column.kind == "categorical":
                one_hot = codes == np.arange(len(column.levels))
                part = one_hot - np.array(column.shares)
            elif column.discrete:
                part = column.standardise(column.level_values[np.nan_to_num(codes).astype(int)])
            else:
                part = _standard(column, codes)
            parts.append(np.where(is_gap, 0, part))
            if column.had_gaps:
                parts.append(is_gap.astype(float))
        return np.hstack(parts, dtype=np.float32)


def need_columns(table: pd.DataFrame, specs: Iterable[Variable], origin: str) -> None:
    """Refuse a column that the table lacks, or that has too many levels."""
    for spec in specs:
        for name in spec.headers:
            cells = _cells(table, name, origin)
            if has_levels(cells, spec):
                check_levels(cells, origin)


def _standard(column: Column, numbers: Floats) -> Floats:
    standard = column.standardise(np.where(column.wild(numbers), np.nan, numbers))
    return standard.clip(-MAX_STANDARD, MAX_STANDARD)


def _cells(table: pd.DataFrame, name: str, origin: str) -> pd.Series:
    found = find_column(table.columns, name)
    if found is None:
        raise SominferError(f'{origin}: no column "{name}". {choices(name, table)}')
    return table[found]


def _encoded_width(covariate: Column) -> int:
    width = len(covariate.levels) if covariate.kind == "categorical" else 1
    if covariate.had_gaps:
        width += 1
    return width


def _members(spec: Variable) -> tuple[str, ...]:
    return spec.columns or (spec.name,)


def check_names(variables: list[Variable], covariates: list[Variable]) -> None:
    for what, group, least, most in (
        ("variables", variables, 1, MAX_VARIABLES),
        ("covariates", covariates, 0, MAX_COVARIATES),
    ):
        count = sum(len(_members(spec)) for spec in group)
        if not least <= count <= most:
            raise SominferError(f"{count} {what} were given. A model takes {least} to {most}.")
    names = Counter(name for s in (*variables, *covariates) for name in (s.name, *s.columns))
    for spec in covariates:
        if spec.survival:
            raise SominferError(f'"{spec.name}" is a time to an event. List it under variables.')
    outcomes = {spec.name for spec in variables if spec.survival}
    names.update({name for s in variables if s.survival for name in s.headers} - outcomes)
    if twice := [name for name, count in names.items() if count > 1]:
        raise SominferError(
            f"Named more than once among variables and covariates: {listing(twice)}. Keep one."
        )


def _topological(specs: list[Variable]) -> list[Variable]:
    """Parents before children, and otherwise the order given."""
    names = [spec.name for spec in specs]
    for spec in specs:
        for parent in set(spec.parents or ()) - set(names):
            raise SominferError(
                f'"{parent}", a parent of {spec.name}, is not a variable. {choices(parent, names)}'
            )
    placed: dict[str, Variable] = {}
    while waiting := [spec for spec in specs if spec.name not in placed]:
        ready = next((s for s in waiting if set(s.parents or ()) <= set(placed)), None)
        if ready is None:
            raise SominferError(
                f"The parents of {listing(s.name for s in waiting)} form a cycle. Remove one edge."
            )
        placed[ready.name] = ready
    return list(placed.values())


def _parents(specs: list[Variable]) -> tuple[tuple[int, ...], ...]:
    """A chain, unless some variable declares parents. A vector's own columns form a chain."""
    declared = any(spec.parents is not None for spec in specs)
    places: dict[str, range] = {}
    parents: list[tuple[int, ...]] = []
    for spec in specs:
        start = len(parents)
        places[spec.name] = range(start, start + len(_members(spec)))
        outer = {i for p in spec.parents or () for i in places[p]} if declared else range(start)
        parents += [(*sorted(outer), *range(start, i)) for i in places[spec.name]]
    return tuple(parents)
