"""Seven traits of a SIMULATED cohort, which lie in stages, timing and what follows what.

The first 480 people train, and the last 160 are scored. With --validation, 360 train and the next
120 are scored: defaults are chosen on those.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import protocol
from protocol import Results, Scores
from sklearn.metrics import r2_score

import sominfer as si

FEW = 30


def main() -> None:
    parser = protocol.arguments(__doc__)
    parser.add_argument("--unstaged", type=Path, required=True, help="a store with no hypnograms")
    parser.add_argument("--validation", action="store_true")
    args = parser.parse_args()
    table = pd.read_csv(args.folder / "labels.csv")
    traits = list(table.columns[1:])
    end = 360 if args.validation else 480
    first, last = np.arange(end), np.arange(end, end * 4 // 3)
    data, unstaged = (si.Dataset(table, store, id="id") for store in (args.store, args.unstaged))
    test = data.take(last)

    def scores(answers: pd.DataFrame, truth: pd.DataFrame = test.table) -> Scores:
        each = {trait: r2_score(truth[trait], answers[trait]) for trait in traits}
        covered = protocol.coverage(truth, answers, traits)
        return {"mean": np.mean(list(each.values())), **each, "coverage": covered}

    def run(seed: int) -> Results:
        model = protocol.train(data.take(first), seed, variables=traits)
        yield "all signals", scores(protocol.from_signals(model, test))
        for source, signals in {**model.recipe.sources, "hypnogram": ["stages"]}.items():
            yield f"  asked without {source}", scores(protocol.from_signals(model, test, signals))
        nothing = [*model.modalities, "stages"]
        yield "  asked with no recording", scores(protocol.from_signals(model, test, nothing))
        model = protocol.train(unstaged.take(first), seed, variables=traits)
        yield "no hypnograms", scores(protocol.from_signals(model, unstaged.take(last)))

        random = np.random.default_rng(seed)
        useless = data.with_table(table.iloc[random.permutation(len(table))].set_axis(table.index))
        few, others = useless.take(random.permutation(first)[:FEW]), useless.take(last)
        answers = protocol.from_signals(protocol.train(few, seed, variables=traits), others)
        yield f"{FEW} people, strangers' signals", scores(answers, others.table)
        plain = protocol.train(few.without_signals(), seed, variables=traits)
        answers = protocol.from_covariates(plain, others.without_signals())
        yield f"{FEW} people, no signals", scores(answers, others.table)

    protocol.report(run, args.seeds, args.out)


if __name__ == "__main__":
    main()
