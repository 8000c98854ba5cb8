"""The trained model that is saved, loaded and asked."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from sominfer.errors import SominferError, choices, listing, warn
from sominfer.featurize.night import Night
from sominfer.featurize.recipe import Recipe
from sominfer.models.batch import Batch
from sominfer.models.encoders.patch import NightEncoder, build_encoder
from sominfer.models.network import BIN
from sominfer.models.padding import pad
from sominfer.models.point_inference import estimate
from sominfer.models.posterior import DRAWS, effective_size, posterior
from sominfer.models.spec import Architecture, Node, SignalShape
from sominfer.pipeline.recordings.channels import MODALITY_OF, ROLES, Channels
from sominfer.prediction import answers, saving
from sominfer.prediction.answers import Answer
from sominfer.prediction.rows import (
    Rows,
    by_length,
    only_roles,
    signal_doubts,
    warn_of_ranges,
    warn_of_signals,
)
from sominfer.tables.names import find_column, origin_of
from sominfer.variables.columns import Column, Floats
from sominfer.variables.schema import Schema

if TYPE_CHECKING:
    from sominfer.pipeline.cohort.dataset import Dataset

Method = Literal["posterior", "map", "joint", "forward"]
MAX_SAMPLES = 20_000_000


@dataclass(eq=False, repr=False)
class Predictor:
    """A trained model. Get one from `sominfer.fit` or `sominfer.load`.

    Its public methods are `infer`, `sample`, `measure_next` and `save`. The rest is internal.
    """

    schema: Schema
    architecture: Architecture
    network: BIN
    recipe: Recipe | None
    channels: Channels | None
    shapes: dict[str, SignalShape]
    training: dict[str, Any] = field(default_factory=dict)
    card: str = ""

    def infer(
        self,
        data: "pd.DataFrame | Dataset",
        targets: Sequence[str] | None = None,
        *,
        method: Method = "posterior",
        coverage: float = 0.9,
    ) -> pd.DataFrame:
        """Answers and their uncertainty, on the index of `data`.

        targets: variables to infer in every row, ignoring any value that `data` has for them.
            By default, known cells are kept and each row's empty ones are filled.
        method: "posterior"; or a point estimate: the paper's "map", "joint" or "forward".
        coverage: the probability between NAME_low and NAME_high.
        """
        return self.tabulate(self.ask(data, targets), targets, method, coverage)

    def sample(
        self, data: "pd.DataFrame | Dataset", n: int = 100, *, seed: int = 0
    ) -> pd.DataFrame:
        """`n` joint draws of every row's variables, indexed by the row and then by `draw`."""
        rows, names = self.ask(data), self.schema.names
        if not 1 <= n <= MAX_SAMPLES // max(1, rows.codes.size):
            raise SominferError(
                f"n is {n}: ask for 1 or more draws, {MAX_SAMPLES:,} cells at most."
            )
        drawn, rng = np.empty((len(rows), n, len(names))), np.random.default_rng(seed)
        for at, values, weights in self._particles(rows, (), draws=min(max(DRAWS, 2 * n), 16384)):
            for i, own, weight in zip(at, values, weights, strict=True):
                drawn[i] = rng.choice(own, n, p=weight / weight.sum())
        samples = {}
        for d, column in enumerate(self.schema.variables):
            codes = drawn[..., d] if column.discrete else column.restore(drawn[..., d])
            given = rows.codes[:, d, None]
            codes = np.where(np.isnan(given), codes, given)
            samples[column.name] = answers.decode(column, codes.ravel())
        draws = pd.Index(np.tile(np.arange(n), len(rows)), name="draw")
        frame = pd.DataFrame(samples, index=rows.table.index.repeat(n)).infer_objects()
        return frame.set_index(draws, append=True)

    def measure_next(self, data: "pd.DataFrame | Dataset", target: str) -> pd.DataFrame:
        """The share of the target's variance that learning each unknown is expected to remove.

        One column for each other variable, the most useful on average first; NaN where known.
        """
        return self.narrowing(self.ask(data, [target]), target)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model folder. A folder that holds anything but a model is refused."""
        description = {
            "schema": self.schema.model_dump(mode="json"),
            "architecture": asdict(self.architecture),
            "recipe": self.recipe and self.recipe.model_dump(mode="json"),
            "channels": self.channels and self.channels.model_dump(mode="json"),
            "modalities": self.modalities,
            "training": self.training,
        }
        saving.write_model(Path(folder), description, self.network.state_dict(), self.card)

    def __repr__(self) -> str:
        return f"<sominfer model of {listing(self.schema.names)}; signals: {self.modalities}>"

    @classmethod
    def build(
        cls,
        schema: Schema,
        architecture: Architecture,
        recipe: Recipe | None = None,
        channels: Channels | None = None,
        modalities: Sequence[str] = (),
    ) -> Self:
        """An untrained model, initialised from torch's global generator."""
        known = recipe.shapes() if recipe else {}
        shapes = {name: SignalShape(*known[name]) for name in known if name in modalities}
        encoder = build_encoder(architecture, shapes) if shapes else None
        nodes = [_node(*pair) for pair in zip(schema.variables, schema.parents, strict=True)]
        network = BIN(nodes, schema.covariate_width, architecture, encoder)
        return cls(schema, architecture, network, recipe if shapes else None, channels, shapes)

    @property
    def modalities(self) -> list[str]:
        return list(self.shapes)

    @property
    def roles(self) -> list[str]:
        """The channels that it reads: those of its modalities that some training night had."""
        return [r for r in self.training.get("roles", ROLES) if MODALITY_OF[r] in self.shapes]

    def prepare(self, data: "pd.DataFrame | Dataset", strict: bool = False) -> Rows:
        """Read the table and encode the signals. `strict` is for a user's own question."""
        from sominfer.pipeline.cohort.dataset import as_dataset

        dataset = as_dataset(data)
        if self.recipe and dataset.has_signals and dataset.recipe != self.recipe:
            raise SominferError(
                "The store was made with another feature recipe than the model's: "
                f"{listing(_differences(dataset.recipe, self.recipe))}. "
                "Ingest the recordings again with the model's settings."
            )
        return self.prepare_nights(
            dataset.table, dataset.seconds, lambda i: dataset.night(i, self.modalities), strict
        )

    @torch.no_grad()
    def prepare_nights(
        self,
        table: pd.DataFrame,
        seconds: NDArray[np.int_],
        night: Callable[[int], Night | None],
        strict: bool,
    ) -> Rows:
        codes = self.schema.codes(table, strict)
        covariates = torch.from_numpy(self.schema.encode_covariates(table, strict))
        context, doubts = torch.empty(len(table), self.network.width), defaultdict(list)
        self.network.eval()
        for at in by_length(seconds) if self.shapes else [list(range(len(table)))]:
            nights = [only_roles(night(i), self.roles) for i in at] if self.shapes else []
            for i, one in zip(at, nights, strict=False):
                for doubt in signal_doubts(one, self.modalities, self.roles) if strict else ():
                    doubts[doubt].append(i)
            batch = Batch(
                pad(nights, self.shapes), covariates[at], torch.empty(0), torch.tensor(at)
            )
            context[at] = self.network.context(batch)
            if strict and isinstance(encoder := self.network.encoder, NightEncoder):
                for name, strange in encoder.strangers(batch.signals).items():
                    doubt = f"its {name} is unlike the training nights', so do not trust the answer"
                    for i in compress(at, strange.tolist()):
                        doubts[doubt].append(i)
        if strict:
            warn_of_signals(doubts, table)
            warn_of_ranges(self.schema, table)
        return Rows(codes, context, table)

    def values(self, rows: Rows, hidden: Sequence[str] = ()) -> torch.Tensor:
        """(n, variables) as the network takes them, NaN where unknown or `hidden`."""
        values = torch.from_numpy(self.schema.standardise(rows.codes))
        values[:, self.schema.positions(hidden)] = torch.nan
        return values

    def answer(
        self,
        rows: Rows,
        hidden: Sequence[str] = (),
        method: str = "posterior",
        coverage: float = 0.9,
    ) -> dict[str, Answer]:
        """Answers for the `hidden` variables, or for all if none is named."""
        if method not in get_args(Method):
            raise SominferError(f'"{method}" is not a method. {choices(method, get_args(Method))}')
        if not 0 < coverage < 1:
            raise SominferError(
                f"coverage is {coverage}. Give a share between 0 and 1, such as 0.9."
            )
        wanted = self.schema.positions(hidden or self.schema.names)
        columns = {d: self.schema.variables[d] for d in wanted}
        if method != "posterior":
            first, mode = self.network.members[0], method
            parts = zip(
                rows.context.split(1024), self.values(rows, hidden).split(1024), strict=True
            )
            x = torch.cat([estimate(first, *part, mode).features for part in parts])  # type: ignore[arg-type]
            return self.point_answers(x, wanted)
        found = {d: np.empty((len(rows), len(c.levels) or 4)) for d, c in columns.items()}
        for at, values, weights in self._particles(rows, hidden):
            for d, column in columns.items():
                found[d][at] = answers.summarise(column, values[..., d], weights, coverage)
        return {c.name: answers.from_summary(c, found[d]) for d, c in columns.items()}

    def point_answers(self, features: torch.Tensor, wanted: Sequence[int]) -> dict[str, Answer]:
        spans, columns = self.network.members[0].spans, self.schema.variables
        return {
            columns[d].name: answers.from_features(columns[d], features[:, spans[d]].numpy())
            for d in wanted
        }

    def tabulate(
        self, rows: Rows, targets: Sequence[str] | None, method: str, coverage: float
    ) -> pd.DataFrame:
        hidden = [self.schema.names[d] for d in self.schema.positions(targets or ())]
        table: dict[str, pd.Series] = {}
        for name, answer in self.answer(rows, hidden, method, coverage).items():
            given = rows.codes[:, self.schema.names.index(name)] + (np.nan if hidden else 0)
            part = answers.tabulate(self.schema.columns[name], answer, given)
            if clash := table.keys() & part.keys():
                raise SominferError(
                    f"{listing(clash)} names both a variable and another one's uncertainty. "
                    "Ask for them as separate targets, or train with another name."
                )
            table |= part
        return pd.DataFrame(table).set_axis(rows.table.index)

    def narrowing(self, rows: Rows, target: str) -> pd.DataFrame:
        columns, places = self.schema.variables, self.schema.positions([target])
        others = [d for d in range(len(columns)) if d not in places]
        shares = np.zeros((len(rows), len(columns)))
        for at, values, weights in self._particles(rows, [target], draws=8 * DRAWS):
            for t in places:
                for d in others:
                    pair = columns[t], values[..., t], columns[d], values[..., d]
                    shares[at, d] += answers.narrowing(*pair, weights) / len(places)
        shares[~np.isnan(rows.codes)] = np.nan
        frame = pd.DataFrame(shares, rows.table.index, self.schema.names).iloc[:, others]
        return frame[frame.mean().sort_values(ascending=False).index]

    def ask(self, data: "pd.DataFrame | Dataset", targets: Sequence[str] | None = None) -> Rows:
        asked = self.schema.positions(targets or ())
        rows = self.prepare(data, strict=True)
        absent = [
            name
            for d, name in enumerate(self.schema.names)
            if d not in asked and find_column(rows.table.columns, name) is None
        ]
        if absent:
            warn(f"{origin_of(rows.table)}: no column for {listing(absent)}, so taken as unknown.")
        return rows

    def _particles(
        self, rows: Rows, hidden: Sequence[str], draws: int = DRAWS
    ) -> Iterator[tuple[NDArray[np.int_], Floats, Floats]]:
        """Positions, values (n, P, variables) and weights (n, P), a few rows at a time."""
        members, values, thin = self.network.members, self.values(rows, hidden), []
        for at, (drawn, weights) in posterior(members, rows.context, values, draws):
            sampled = (values[at].isnan() & (members[0].levels == 0)).any(1)
            thin += at[sampled & ~(effective_size(weights) > 8 * len(members))].tolist()
            yield at.numpy(), drawn.double().numpy(), weights.double().numpy()
        if thin:
            warn(
                f"{origin_of(rows.table)}, rows {listing(rows.table.index[thin], 5)}: the known "
                "values are so unlikely together that the intervals are rough. Check them."
            )


def load(folder: str | PathLike[str]) -> Predictor:
    """Open a model folder."""
    saved, weights, card = saving.read_model(Path(folder))
    try:
        shape = saved["architecture"]
        with torch.random.fork_rng(devices=[]):
            model = Predictor.build(
                Schema.model_validate(saved["schema"]),
                Architecture(**shape | {"hidden": tuple(shape["hidden"])}),
                saved["recipe"] and Recipe.model_validate(saved["recipe"]),
                saved["channels"] and Channels.model_validate(saved["channels"]),
                saved["modalities"],
            )
        model.network.load_state_dict(weights)
        model.training, model.card = saved["training"], card
    except SominferError:
        raise
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise SominferError(
            f"{Path(folder, saving.MANIFEST)}: does not describe these weights ({error}). "
            "Restore the file as it was saved."
        ) from error
    model.network.eval()
    return model


def _node(column: Column, parents: tuple[int, ...]) -> Node:
    if column.discrete:
        points = tuple(column.standardise(column.level_values).tolist())
        unordered = column.kind == "categorical"
        return Node("categorical" if unordered else "ordered", parents, points, column.shares)
    low, high = column.bounds
    positive = column.kind == "positive"
    ends = np.array([-np.inf if low is None else low, np.inf if high is None else high])
    low, high = column.standardise(ends.clip(1e-300) if positive else ends).tolist()
    family: Literal["gamma", "gaussian"] = "gamma" if positive else "gaussian"
    return Node(family, parents, bounds=(low, high), log_scale=column.scale)


def _differences(store: Any, model: Any, key: str = "") -> Iterator[str]:
    if hasattr(store, "model_dump"):
        store, model = store.model_dump(), model.model_dump()
    if isinstance(store, dict) and isinstance(model, dict):
        for name in store:
            yield from _differences(store[name], model.get(name), f"{key}.{name}".lstrip("."))
    elif store != model:
        yield f"{key} is {store}, not {model}"
