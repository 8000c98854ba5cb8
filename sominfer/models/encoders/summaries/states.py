"""States that stand in for a missing hypnogram: clusters of one night's own EEG epochs.

They are no stages, and are never reported as such. Each cluster starts from the textbook picture
of a stage, so that a state means much the same from one night to the next.
"""

import numpy as np

from sominfer.featurize.scoring import EPOCH_S, Stage
from sominfer.models.encoders.summaries.series import Floats, in_blocks, mean_of, quantiles_of
from sominfer.models.encoders.summaries.statistics import Stages

LEAST_EPOCHS = 60
ROUNDS = 10
# Log power against the night's median, in the bands from 0, 2, 4, 8, 11, 16 and 24 Hz.
SEEDS = np.array(
    [
        [-0.5, -0.5, 0.0, 1.0, 0.3, 1.0, 1.0],
        [-1.0, -0.7, 0.0, 0.0, -0.3, 0.2, 0.3],
        [0.0, 0.0, 0.0, 0.0, 0.3, 0.0, 0.0],
        [1.5, 1.0, 0.3, 0.0, 0.0, -0.2, -0.2],
        [-1.0, -0.5, 0.2, -0.2, -0.7, 0.0, 0.0],
    ],
    np.float32,
)


def find_states(bands: Floats) -> Stages:
    """A state for each second, from the log power in the EEG's bands (bands, seconds)."""
    bands = bands[: SEEDS.shape[1]]
    bands = bands[~np.isnan(bands).all(axis=1)]  # a slow lead lacks the highest
    epochs = mean_of(in_blocks(bands, EPOCH_S), EPOCH_S // 3)
    known = ~np.isnan(epochs).all(axis=0)
    states = np.full(epochs.shape[1], Stage.UNSCORED, np.int8)
    if np.count_nonzero(known) >= LEAST_EPOCHS:
        points = epochs.T[known] - quantiles_of(epochs, (0.5,))  # (epochs, bands)
        centres = seeds = SEEDS[:, : len(bands)]
        for _ in range(ROUNDS):
            distances = (centres**2).sum(1) - 2 * points @ centres.T  # less each point's square
            nearest = distances.argmin(1)
            members = np.eye(len(seeds), dtype=np.float32)[nearest]
            # Its seed counts as one member, so that no cluster is ever empty.
            centres = (members.T @ points + seeds) / (members.sum(0)[:, None] + 1)
        states[known] = nearest
    return states.repeat(EPOCH_S)[: bands.shape[1]]
