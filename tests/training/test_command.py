import json
import shutil

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close
from training_tools import SMALL, experiment, facts, finish, linear_table, start, weights

import sominfer as si
from sominfer.cli import main
from sominfer.prediction.recognition import recognise
from sominfer.training import fit, settings


@pytest.fixture
def table(tmp_path, monkeypatch):
    """The start of a command on a table in the current folder. Every run lasts two epochs."""
    settled = settings.Training.settled
    monkeypatch.setattr(
        settings.Training, "settled", lambda _, *given: settled(settings.Training(epochs=2), *given)
    )
    monkeypatch.chdir(tmp_path)
    linear_table(50).assign(who=lambda t: t.index // 2).to_csv("t.csv", index=False)
    return ["train", "t.csv", "--variables", "a,b", "--covariates", "x"]


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(fit, "training_run", lambda *_, **__: pytest.fail("training began"))


def test_a_table_holds_out_a_fifth_of_its_people_unless_told_not_to(table, capsys):
    assert main([*table, "--person", "who", "--out", "m"]) == 0
    assert "on 40 rows; 0 for validation, 10 held out" in capsys.readouterr().out
    assert facts("m")["people"] == {"train": 20, "validation": 0, "test": 5}
    assert main([*table, "--test", "0", "--out", "m", "--overwrite"]) == 0
    assert facts("m")["rows"] == {"train": 50, "validation": 0, "test": 0}


def test_test_rows_reach_neither_the_weights_nor_the_scaling(table):
    main([*table, "--out", "first"])
    rows = pd.read_csv("t.csv")
    first = si.load("first")._model
    held = recognise(first.record, first.schema, si.Dataset(rows)).splits == "test"
    assert held.sum() == 10
    rows.loc[held, ["x", "a", "b"]] += 3
    rows.to_csv("t.csv", index=False)
    main([*table, "--out", "second"])
    assert_close(weights("first"), weights("second"))
    assert si.load("first")._model.schema.columns["a"].scale == pytest.approx(
        si.load("second")._model.schema.columns["a"].scale
    )


def test_the_recorded_experiment_follows_a_study_that_moves(table, tmp_path):
    main([*table, "--out", "out/m"])
    moved = shutil.copytree(tmp_path, tmp_path.with_name(tmp_path.name + "-moved"))
    alone = shutil.copytree("out/m", tmp_path / "far/away/m")
    for folder, study in ((moved / "out/m", moved), (alone, tmp_path)):
        record = si.load(folder)._model.record
        assert record.read_data(folder).origin == str(study / "t.csv")


@pytest.mark.slow
def test_the_seed_flag_overrides_an_experiment_and_logs_match_the_history(study, tmp_path):
    file = experiment(tmp_path, study, seed=1)
    assert main(["train", file, "--seed", "7", "--out", str(tmp_path / "m")]) == 0
    assert facts(tmp_path / "m")["plan"]["seed"] == 7
    losses = [past["validation_loss"] for past in facts(tmp_path / "m")["history"]]
    logs = tmp_path / "m.run/version_0"
    assert list(pd.read_csv(logs / "metrics.csv")["validation_loss"].dropna()) == pytest.approx(
        losses
    )
    events = EventAccumulator(str(logs)).Reload().Scalars("validation_loss")
    assert [event.value for event in events] == pytest.approx(losses)
    assert not list(tmp_path.glob("m.run/*.ckpt"))


@pytest.mark.slow
def test_machine_flags_do_not_change_the_model(study, tmp_path, monkeypatch):
    file = experiment(tmp_path, study, model=SMALL | {"encoder": "fine"})
    main(["train", file, "--loader-workers", "0", "--out", str(tmp_path / "plain")])
    monkeypatch.setenv("SOMINFER_ACCUMULATE", "3")
    main(["train", file, "--loader-workers", "3", "--out", str(tmp_path / "pieces")])
    assert_close(weights(tmp_path / "plain"), weights(tmp_path / "pieces"), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("flags", "environment", "message"),
    [
        (["--out", "."], {}, "is not a sominfer model"),
        (["--out", "t.csv"], {}, "is not a sominfer model"),
        (["--out", "t.csv/m"], {}, "cannot write in"),
        (["--out", "m", "--checkpoints", "m/c"], {}, "inside the model's folder"),
        (["--out", "m", "--test", "20"], {}, "split.test: "),
        (["--out", "m"], {"SOMINFER_NUM_NODES": "2"}, "nothing has started the other nodes"),
        (["--out", "m"], {"SLURM_STEP_NUM_TASKS": "4"}, "srun started 4 processes"),
    ],
)
def test_a_mistake_is_refused_before_training(
    table, no_training, monkeypatch, capsys, tmp_path, flags, environment, message
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert main([*table, *flags]) == 2
    assert message in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["t.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["t.csv"], "with --variables a,b,c"),
        (["e.yaml", "--variables", "a"], "--variables is for a table"),
        (["e.yaml"], 'give either "cohorts'),
        (["t.csv", "--variables", "a,bb"], 'Did you mean "b"'),
        (["t.csv", "--variables", "a", "--accelerator", "gpu", "--devices", "64"], "torch sees"),
    ],
)
def test_a_wrong_command_gets_its_remedy(table, tmp_path, capsys, arguments, message):
    (tmp_path / "e.yaml").write_text("variables: [a]")
    assert main(["train", *arguments, "--out", "m"]) == 2
    assert message in capsys.readouterr().err


def test_a_wrong_variable_of_the_environment_is_refused_like_its_flag(table, monkeypatch, capsys):
    monkeypatch.setenv("SOMINFER_DEVICES", "many")
    with pytest.raises(SystemExit, match="2"):
        main([*table, "--out", "m"])
    assert '--devices: "many" is not a number' in capsys.readouterr().err


def test_undeclared_codes_and_repeated_people_are_warned_of(tmp_path, capsys):
    rows = [
        f"{n // 2},{[999, -9, 50 + n][min(n, 2)]},{'?FM'[min(n, 1 + n % 2)]}" for n in range(12)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["MRN,age,sex", *rows]))
    experiment = "table: t.csv\nvariables: [age, sex]\nsplit: {test: 0}\ntraining: {epochs: 1}\n"

    def warnings(more):
        (tmp_path / "e.yaml").write_text(experiment + more)
        out = ("--out", str(tmp_path / "model"), "--overwrite")
        assert main(["train", str(tmp_path / "e.yaml"), *out]) == 0
        return capsys.readouterr().err

    said = warnings("")
    for words in ('"age" has "999"', '"age" has "-9"', '"sex" has "?"', '"MRN" repeats'):
        assert words in said
    assert "warning" not in warnings('person: MRN\nmissing: [999, -9, "?"]')


@pytest.mark.slow
def test_a_mistake_in_an_experiment_or_a_flag_is_told_without_torch(table, tmp_path):
    experiments = {
        "key": "variables: [a]\ntraining: {epoch: 2}",
        "range": "variables: [a]\nmodel: {orders: 0}",
        "baseline": "variables: [a]\nevaluation: {baselines: [retrian]}",
    }
    for name, text in experiments.items():
        (tmp_path / f"{name}.yaml").write_text(f"table: t.csv\n{text}")
    advice = {
        "train key.yaml --out m": 'Did you mean "epochs"',
        "train range.yaml --out m": "orders",
        "train baseline.yaml --out m": 'Did you mean "retrain"',
        "train absent.yaml --out m": "absent.yaml: No such file",
        "train absent.csv --variables a --out m": "absent.csv: No such file",
        "train t.csv --variables a,bb --out m": 'no column "bb"',
        "train t.csv --variables a --test 20 --out m": "split.test",
        "train t.csv --variables a --num-nodes 2 --out m": "nothing has started the other nodes",
        "train t.csv --variables a --out t.csv/m": "cannot write in",
        "evaluate m --folds 0 --out r": "evaluation: folds",
        "evaluate m --baselines spem --out r": 'Did you mean "spen"',
        "infer m --coverage 90": "coverage is 90",
    }
    script = """
import json, sys
sys.modules["torch"] = None
from sominfer.cli import main
for command in json.loads(sys.argv[1]):
    assert main(command.split()) == 2
"""
    statuses, output = finish(start("-c", script, json.dumps(list(advice))))
    assert statuses == [0], output
    for words, said in zip(advice.values(), output.split("error: ")[1:], strict=True):
        assert words in said
