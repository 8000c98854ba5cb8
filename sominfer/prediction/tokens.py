"""Knowing a training row again by its values, in a way that only someone who has them can use.

A token is a hash of a row's values, cut so short that many possible rows give the same one. So
trying every possible row does not find the real one. Rows of a few coarse values get no token.
"""

import hashlib
import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sominfer.errors import SominferError, SominferWarning
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.values.cells import Mask
from sominfer.pipeline.values.repeats import MOST_FINE_COLUMNS, fine_columns, improbable
from sominfer.prediction.record import TRAINED, UNSURE, TrainingRecord
from sominfer.tables.names import find_column
from sominfer.variables.cells import Floats
from sominfer.variables.schema import Schema

ROWS_A_TOKEN = 16
# The chance that a new row has the token of some training row. Up to SURE, one match is proof.
LEAST_CHANCE, SURE, MOST_CHANCE = 1e-6, 1e-4, 0.05
# A value that more of the rows share is as easy to guess as its share says.
COMMON_SHARE = 0.05


def row_values(data: Dataset, schema: Schema) -> list[bytes]:
    """Each row's values as the model reads them, so that "1.0" and 1 are the same.

    They are empty if the model cannot read this table.
    """
    try:
        with warnings.catch_warnings(action="ignore", category=SominferWarning):
            variables = schema.encode(data.table, data.origin)
            covariates = schema.encode_covariates(data.table, origin=data.origin)
    except SominferError:
        return [b""] * len(data)
    rows = np.nan_to_num(np.hstack([variables, covariates]), nan=np.inf)
    return [row.tobytes() for row in rows]


def has_sure_tokens(record: TrainingRecord) -> bool:
    return record.token_space * SURE >= sum(record.rows.values())


def matching_tokens(record: TrainingRecord, schema: Schema, data: Dataset) -> dict[str, Mask]:
    """For each split, the rows that have one of its tokens.

    Short tokens only make a row UNSURE, and only if far more rows match than chance would give.
    """
    tokens = _row_tokens(data, schema, record.token_space)
    if has_sure_tokens(record):
        return {split: np.isin(tokens, saved) for split, saved in record.tokens.items()}
    trained = [token for split in TRAINED for token in record.tokens.get(split, ())]
    matches = np.isin(tokens, trained)
    if matches.any() and improbable(matches.sum(), len(data) * len(trained) / record.token_space):
        return {UNSURE: matches}
    return {}


def _row_tokens(data: Dataset, schema: Schema, space: int) -> NDArray[np.int64]:
    """-1 where there is none."""
    tokens = np.full(len(data), -1)
    if space:
        for row, values in enumerate(row_values(data, schema)):
            if values:
                tokens[row] = int.from_bytes(hashlib.sha256(values).digest()) % space
    return tokens


def choose_tokens(data: Dataset, schema: Schema) -> tuple[NDArray[np.int64], int]:
    """Each row's token, or -1, and the bound that they lie under.

    Either every complete row has one, or the bound is 0.
    """
    codes = _independent_codes(data, schema)
    bits = np.zeros(len(data))
    for column in codes.T:
        bits += _bits(column)
    filled = (~np.isnan(codes)).sum(1)
    fewest_bits = min(bits[filled == filled.max()].min(), 64)
    space = int(min(2**fewest_bits / ROWS_A_TOKEN, len(data) / LEAST_CHANCE))
    if space < len(data) / MOST_CHANCE:
        space = 0
    tokens = _row_tokens(data, schema, space)
    tokens[2 ** bits.clip(max=64) < space * ROWS_A_TOKEN] = -1
    return tokens, space


def _independent_codes(data: Dataset, schema: Schema) -> Floats:
    """The first columns, without those that others restate, as height and weight do the BMI."""
    try:
        with warnings.catch_warnings(action="ignore", category=SominferWarning):
            columns = list(schema.codes(data.table, origin=data.origin).T)
            for covariate in schema.covariates[:MOST_FINE_COLUMNS]:
                cells = data.table[find_column(data.table.columns, covariate.name)]
                columns.append(covariate.codes(cells, data.origin))
    except SominferError:  # a fault in a test row is the report's to name
        return np.empty((len(data), 0))
    table = pd.DataFrame(np.column_stack(columns[:MOST_FINE_COLUMNS]))
    return table.drop(columns=fine_columns(table)[1]).to_numpy(float)


def _bits(codes: Floats) -> Floats:
    """How hard each cell is to guess. A rare value counts as one at the peak of a bell curve."""
    known = ~np.isnan(codes)
    values, index, counts = np.unique(codes[known], return_inverse=True, return_counts=True)
    bits = np.zeros(len(codes))
    if len(values) < 2:
        return bits
    low, high = np.quantile(codes[known], [0.25, 0.75])
    steps_in_middle = (high - low) / np.diff(values).min()
    peak = 1 / max(2 * steps_in_middle, 1)
    shares = counts / known.sum()
    is_common = (shares > COMMON_SHARE) & (counts > 1)
    bits[known] = -np.log2(np.where(is_common, shares, peak))[index]
    return bits
