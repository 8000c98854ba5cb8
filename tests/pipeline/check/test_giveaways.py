import numpy as np
import pandas as pd

from sominfer.pipeline.check.giveaways import giveaways


def pairs(table):
    return {tuple(note.split('"')[1:4:2]) for note in giveaways(table)}


def test_a_threshold_and_a_rescaling_are_found_and_a_close_correlate_is_not():
    random = np.random.default_rng(0)
    ahi, cm = random.gamma(2, 8, 60).round(1), random.normal(170, 9, 60)
    table = pd.DataFrame(
        {
            "apnoea": np.where(ahi >= 15, "yes", "no"),
            "ahi": ahi.astype(str),
            "cm": cm,
            "shortness": np.where(np.arange(60) % 5, -cm / 2.54, np.nan),
            "arm span": cm + random.normal(0, 2, 60),
            "site": random.choice(list("abc"), 60),
        }
    )
    assert pairs(table) == {("apnoea", "ahi"), ("shortness", "cm")}


def test_an_order_that_chance_could_give_is_not_reported():
    age = np.arange(40.0)
    assert not pairs(pd.DataFrame({"age": age, "rare": age > 37, "same": 1, "empty": np.nan}))
    assert not pairs(pd.DataFrame({"a": [1, 2, 3, 4], "b": [2, 4, 6, 8]}))
