"""A wide context, reduced to one linear score for each feature of the variables.

A network that is trained by gradient on hundreds of columns fits their noise. The scores come
from penalised regressions, fitted before it (`training.linear_fit`), and the factors learn only
what those leave. A training row is scored by the regression that held it out, so the factors
meet errors of the size that new people will have.

In a context, exactly 0 marks an absent value: see `mark_absent`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sominfer.models.bin.factors.base import Moments

FOLDS = 5
# The rank of the columns' covariance, by which absent ones are imputed.
RANK = 24
# In deviations of the training rows. No one wild value can then move a score far.
CLIP = 5.0
# Added to the scores' covariance, as a fraction of its diagonal.
RIDGE = 0.02


def number_people(people: NDArray[np.str_], seed: int) -> Tensor:
    """A number for each row's person, from 0 in a random order. Modulo FOLDS it is their fold."""
    _, person = np.unique(people, return_inverse=True)
    return torch.from_numpy(np.random.default_rng(seed).permutation(person.max() + 1)[person])


class Reduced(NamedTuple):
    """What a network takes from a context.

    inputs: (B, width), which the factors read.
    scores: (B, F) each, for a wide context. The variance is what its absent columns add.
    """

    inputs: Tensor
    scores: Moments | None = None


class Filled(NamedTuple):
    """The wide columns `x`, (B, W), imputed where `gaps` is 1. An absent block stays 0.

    fractions: (B, blocks), how much of each block is present.
    doubt: (B, RANK, RANK), the covariance of the latent factors given the present columns.
    """

    x: Tensor
    gaps: Tensor
    fractions: Tensor
    doubt: Tensor


def mark_absent(summaries: Tensor) -> Tensor:
    """NaN becomes 0, as a gap in a covariate does, and a measured 0 moves just off it.

    A context then holds no NaN, so anything can read it as a plain table.
    """
    return torch.where(summaries == 0, 1e-12, summaries).nan_to_num(0, CLIP, -CLIP)


class LinearPath(nn.Module):
    """(B, context) -> scores for F features, and a narrow input for the factors.

    blocks: the places in the context of the W wide columns, in groups that tend to be absent
        together.
    passed: the places of the columns that the factors read as they are.
    direct: how many combinations of the wide columns the factors read too, to learn what is not
        linear.

    weights: (W, F, 2). The first of each pair is from the regression on all columns, and the
        second from one on the column's block alone, which stands in for the absent blocks.
    covariance: (F, 2 * blocks, 2 * blocks), of those two kinds of score of each block.
    loadings, uniqueness: (W, RANK) and (W,), the columns' covariance as low rank plus diagonal.
    held_out: (FOLDS, W, F, 2), the `weights` without each fold. Only training has them.
    """

    columns: Tensor
    passed: Tensor
    membership: Tensor
    centre: Tensor
    scale: Tensor
    weights: Tensor
    covariance: Tensor
    loadings: Tensor
    uniqueness: Tensor
    directions: Tensor
    held_out: Tensor
    weighted: Tensor
    precisions: Tensor
    exposures: Tensor
    jitter: Tensor

    def __init__(
        self, blocks: Sequence[Sequence[int]], passed: Sequence[int], features: int, direct: int
    ) -> None:
        super().__init__()
        self.sizes = [len(block) for block in blocks]
        wide, pairs = sum(self.sizes), 2 * len(blocks)
        direct = min(direct, wide)
        self.width = len(passed) + 2 * features + len(blocks) + direct
        for name, value in {
            "columns": torch.tensor([place for block in blocks for place in block]),
            "passed": torch.tensor(list(passed), dtype=torch.long),
            "membership": torch.eye(len(blocks)).repeat_interleave(torch.tensor(self.sizes), 0),
            "held_out": torch.empty(0),
        }.items():
            self.register_buffer(name, value, persistent=False)
        for name, value in {
            "centre": torch.zeros(wide),
            "scale": torch.ones(wide),
            "weights": torch.zeros(wide, features, 2),
            "covariance": torch.zeros(features, pairs, pairs),
            "loadings": torch.zeros(wide, RANK),
            "uniqueness": torch.ones(wide),
            "directions": torch.zeros(wide, direct),
        }.items():
            self.register_buffer(name, value)
        self.derive()
        self.register_load_state_dict_post_hook(_derive)

    def derive(self) -> None:
        """Work out what every step needs of the fitted buffers. Call it when they change."""
        weights, weighted = self.weights[..., 0], self.loadings / self.uniqueness[:, None]
        shared = (weights[..., None] * self.loadings[:, None]).flatten(1)
        for name, value in {
            "weighted": weighted,
            "precisions": (weighted[..., None] * self.loadings[:, None]).flatten(1),
            "exposures": torch.cat([weights.square() * self.uniqueness[:, None], shared], 1),
            "jitter": (RIDGE * self.covariance.diagonal(dim1=1, dim2=2) + 1e-6).diag_embed(),
        }.items():
            self.register_buffer(name, value, persistent=False)

    @contextmanager
    def without(self, fold: int) -> Iterator[None]:
        """Score with the regressions that never saw a fold. Only training has them."""
        whole, self.weights = self.weights, self.held_out[fold]
        self.derive()
        try:
            yield
        finally:
            self.weights = whole
            self.derive()

    def standardise(self, context: Tensor) -> tuple[Tensor, Tensor]:
        """The wide columns (B, W), 0 where absent, and where they are present."""
        wide = context[:, self.columns]
        present = wide != 0
        return ((wide - self.centre) / self.scale).clamp(-CLIP, CLIP) * present, present

    def fill(self, x: Tensor, present: Tensor) -> Filled:
        """Impute the gaps of the blocks that are partly there, as factor analysis does."""
        fractions = present.float() @ self.membership / self.membership.sum(0)
        gaps = ~present * ((fractions > 0).float() @ self.membership.T)
        precision = present.float() @ self.precisions
        prior = torch.eye(RANK, device=x.device)
        doubt = torch.linalg.inv_ex(precision.unflatten(1, (RANK, RANK)) + prior).inverse
        latent = (doubt @ (x @ self.weighted)[..., None])[..., 0]
        return Filled(x + gaps * (latent @ self.loadings.T), gaps, fractions, doubt)

    def block_scores(self, x: Tensor, folds: Tensor | None) -> Tensor:
        """(B, F, 2 * blocks): each block's part of the whole score, then each block's own."""
        weights = self.weights[None] if folds is None else self.held_out
        for_each = x.expand(len(weights), -1, -1)
        pairs = zip(for_each.split(self.sizes, 2), weights.split(self.sizes, 1), strict=True)
        parts = torch.stack([own.bmm(w.flatten(2)) for own, w in pairs], -1)
        picked = parts[0] if folds is None else parts[folds, torch.arange(len(x), device=x.device)]
        return picked.reshape(len(x), self.weights.shape[1], -1)

    @torch.no_grad()
    def forward(self, context: Tensor, folds: Tensor | None = None) -> tuple[Tensor, Moments]:
        """Inputs for the factors, and the scores. `folds`, (B,), is given for training rows."""
        filled = self.fill(*self.standardise(context))
        parts = self.block_scores(filled.x, folds)
        blocks = self._absent_blocks(parts, filled.fractions > 0)
        mean = parts[..., : len(self.sizes)].sum(-1) + blocks.mean
        var = blocks.var + self._variance_of(filled)
        inputs = torch.cat([mean, var.sqrt(), 1 - filled.fractions, filled.x @ self.directions], 1)
        return inputs, Moments(mean, var)

    def reduce(self, context: Tensor, folds: Tensor | None = None) -> Reduced:
        inputs, scores = self(context, folds)
        return Reduced(torch.cat([context[:, self.passed], inputs], 1), scores)

    def _absent_blocks(self, parts: Tensor, there: Tensor) -> Moments:
        """The absent blocks' part of each score, (B, F), as a Gaussian given the other blocks."""
        seen = there.repeat(1, 2).float()[:, None]
        wanted = torch.cat([~there, torch.zeros_like(there)], 1).float()
        with_wanted = torch.einsum("fij,bj->bfi", self.covariance, wanted)
        among_seen = self.jitter.addcmul(self.covariance, seen[..., None] * seen[..., None, :])
        # solve_ex does not make the host wait for the device, as solve does.
        slopes = torch.linalg.solve_ex(among_seen, (with_wanted * seen)[..., None]).result[..., 0]
        var = (with_wanted * (wanted[:, None] - slopes)).sum(-1)
        return Moments((slopes * parts).sum(-1), var.clamp_min(0))

    def _variance_of(self, filled: Filled) -> Tensor:
        """(B, F): the variance of the part of each score that lies in imputed columns."""
        own, shared = (filled.gaps @ self.exposures).tensor_split([self.weights.shape[1]], 1)
        shared = shared.unflatten(1, (-1, RANK))
        return (shared @ filled.doubt * shared).sum(-1).clamp_min(0) + own


def _derive(path: LinearPath, _: object) -> None:
    path.derive()
