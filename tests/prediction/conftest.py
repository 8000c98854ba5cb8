import numpy as np
import pandas as pd
import pytest

import sominfer as si


def clinic(rows, seed):
    """Simulated people with a variable of every kind. Only bmi bears on ahi, with log-sd 0.4."""
    rng = np.random.default_rng(seed)
    age, sex = rng.uniform(30, 80, rows), rng.choice(["F", "M"], rows)
    bmi = 22 + 0.1 * age + 4 * rng.normal(size=rows)
    return pd.DataFrame(
        {
            "age": age.round(),
            "sex": sex,
            "bmi": bmi.round(2),
            "height": (np.where(sex == "F", 162, 178) + 5 * rng.normal(size=rows)).round(1),
            "ahi": np.exp(2 + 0.2 * (bmi - 27) + 0.4 * rng.normal(size=rows)).round(3),
            "snoring": np.digitize(bmi + 2 * rng.normal(size=rows), [24, 28, 32]),
            "shift": np.where(age > 65, "retired", rng.choice(["day", "night"], rows)),
        }
    )


@pytest.fixture(scope="session")
def known():
    return clinic(800, 0)


@pytest.fixture(scope="session")
def trained(known):
    return si.fit(known, list(known.columns[1:]), ["age"], model={"orders": 2}, progress=False)


@pytest.fixture(scope="session")
def trained_folder(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ask") / "model"
    trained.save(folder)
    return folder


@pytest.fixture
def strangers():
    table = clinic(1000, 1)
    return table[
        table.bmi.between(18, 38) & table.height.between(152, 188) & table.ahi.between(1, 60)
    ]
