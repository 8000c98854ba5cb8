"""The DVC stages of a cohort or an experiment, and their place in a study's dvc.yaml.

Paths are taken from the YAML's text, so that ${data} reaches dvc.yaml unresolved. It never
goes into a command, where DVC would paste it unquoted: commands name the YAML instead.
"""

import io
import json
import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from sominfer.errors import SominferError, listing
from sominfer.files import write_file
from sominfer.settings import read_yaml, study_folder
from sominfer.study.requirements import REQUIREMENTS, is_checkout, record_version

# What each kind of stage runs. A study outside the checkout depends on REQUIREMENTS instead.
_CODE = {
    "simulate": ["sominfer/simulation"],
    "ingest": ["featurize", "pipeline"],
    "qc": ["pipeline"],
    "pretrain": ["pipeline", "training", "sominfer"],
    "train": ["pipeline", "training", "sominfer"],
    "evaluate": ["training", "sominfer"],
}
_PLOTS = {
    "history": {"x": "epoch", "y": ["training", "validation"], "y_label": "loss"},
    "known": {"x": "known", "y": ["model", "others"], "y_label": "held-out score"},
    "calibration": {"x": "predicted", "y": ["observed"], "y_label": "observed"},
}
# DVC deletes a stage's outputs before it runs, and would keep a second copy of each.
_KEPT_IN_PLACE = {"persist": True, "cache": False}


@dataclass
class Stages:
    """Entries for the three sections of dvc.yaml, and stages that must no longer be there."""

    stages: dict[str, dict[str, Any]] = field(default_factory=dict)
    metrics: list[str] = field(default_factory=list)
    plots: dict[str, dict[str, Any]] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)


def is_experiment(file: Path) -> bool:
    return bool({"variables", "cohorts", "table"} & read_yaml(file).keys())


def is_pretraining(file: Path) -> bool:
    return "pretrain_on" in read_yaml(file)


def study_of(file: Path) -> Path:
    study = study_folder(file)
    if not (study / "dvc.yaml").is_file():
        raise SominferError(
            f"{file}: not inside a study, as no folder above it has a dvc.yaml. "
            "Make one with `sominfer init DIR`, and put the file under DIR/configs."
        )
    return study


def simulation_stage() -> Stages:
    flags = " ".join(f"--{key} ${{simulation.{key}}}" for key in ("people", "minutes", "seed"))
    stage: dict[str, Any] = {
        "desc": "Write the simulated cohort. It holds no real person.",
        "cmd": f"sominfer simulate --out out/simulated {flags}",
        "deps": [_linked("simulated")],
        "params": ["simulation"],
        "outs": [{"out/simulated": {"cache": False}}],
    }
    return Stages({"simulate": stage})


def stages_for(file: Path, fetch: bool = False) -> Stages:
    """The file's own stages. An experiment's cohorts are added apart."""
    read_yaml(file)
    study = study_of(file)
    if is_pretraining(file):
        return _pretraining(file, study)
    return _experiment(file, study) if is_experiment(file) else _cohort(file, study, fetch)


def cohorts_of(file: Path) -> list[Path]:
    study, content = study_of(file), read_yaml(file)
    named = [*_many(content.get("cohorts")), *filter(_is_yaml, _many(content.get("pretrain_on")))]
    return [study / _resolved(text, study) for text in named]


def _cohort(file: Path, study: Path, fetch: bool) -> Stages:
    content, own = read_yaml(file), _inside(file, study)
    name, store = _name_and_store(file)
    qc = {
        "cmd": f"sominfer qc {_word(own)} --out out/qc/{name}",
        "outs": [{f"out/qc/{name}": {"cache": False}}],
    }
    if _is_url(store):  # it was ingested elsewhere, and DVC cannot watch it
        always = {f"qc-{name}": qc | {"always_changed": True}}
        return Stages(always, dropped=[f"{step}-{name}" for step in ("link", "fetch", "ingest")])
    stages: dict[str, dict[str, Any]] = {}
    stages[f"link-{name}"] = {
        "desc": "In the copy that `dvc exp run --temp` makes, link to the study's data and stores.",
        "cmd": f"sominfer add --link {_word(own)}",
        "outs": [{_linked(name): {"cache": False}}],
    }
    sources = _many(content.get("source"))
    if fetch:
        if not content.get("physionet") or len(sources) != 1:
            raise SominferError(
                f'{file}: to be fetched it needs "physionet: NAME/VERSION" and one source folder.'
            )
        stages[f"fetch-{name}"] = {
            "cmd": f"sominfer fetch {_word(own)}",
            "deps": [_linked(name)],
            "params": [{own: ["physionet"]}],
            "outs": [{sources[0]: dict(_KEPT_IN_PLACE)}],
        }
    features = _many(content.get("features"))
    if "features" not in content and (study / "configs/features.yaml").is_file():
        features = ["configs/features.yaml"]
    stages[f"ingest-{name}"] = {
        "cmd": [
            f"sominfer add --check {_word(own)}",
            f"sominfer ingest {_word(own)} --allow-set-aside",
        ],
        "deps": [*sources, _linked(name)],
        # Whole files: a list of keys would overlook a key that is added later.
        "params": [{path: None} for path in [own, *features]],
        "outs": [{store: dict(_KEPT_IN_PLACE)}],
    }
    stages[f"qc-{name}"] = qc | {"deps": [store]}
    return Stages(stages)


def _pretraining(file: Path, study: Path) -> Stages:
    content, own, name = read_yaml(file), _inside(file, study), _slug(file.stem)
    stores = [one for one in _many(content["pretrain_on"]) if not _is_yaml(one)]
    stores += [_name_and_store(cohort)[1] for cohort in cohorts_of(file)]
    seeded = "seed" not in content
    stage = {
        "cmd": [
            f"sominfer add --check {_word(own)}",
            f"sominfer pretrain {_word(own)} --out out/encoders/{name}"
            + " --seed ${seed}" * seeded,
        ],
        "deps": [store for store in stores if not _is_url(store)],
        "params": [{own: None}, *["seed"] * seeded],
        "outs": [f"out/encoders/{name}"],
        "always_changed": any(map(_is_url, stores)),
    }
    return Stages({f"pretrain-{name}": stage})


def _experiment(file: Path, study: Path) -> Stages:
    content, own, name = read_yaml(file), _inside(file, study), _slug(file.stem)
    model, report = f"out/models/{name}", f"out/reports/{name}"
    data = [*_many(content.get("table")), *_many(content.get("signals"))]
    data += [*_many(content.get("pretrained_encoder")), *_many(content.get("frozen_encoder"))]
    for cohort in cohorts_of(file):
        about = read_yaml(cohort)
        data += [_inside(cohort, study), _name_and_store(cohort)[1]]
        data += [*_many((about.get("labels") or {}).get("table")), *_many(about.get("truth"))]
    data = [path for path in dict.fromkeys(data) if not _is_url(path)]
    seeded = "seed" not in content
    check = f"sominfer add --check {_word(own)}"
    # DVC watches a whole file or listed keys, and a list would overlook a key that is added later.
    settings = {
        "desc": "Copy all but the evaluation block, so that changing it does not train again.",
        "cmd": f"sominfer add --settings {_word(own)}",
        "params": [{own: None}],
        "outs": [{_settings_copy(file): {"cache": False}}],
        "always_changed": bool(_remote_stores(file)),
    }
    train = {
        "cmd": [
            check,
            f"sominfer train {_word(own)} --out {model}" + " --seed ${seed}" * seeded,
        ],
        "deps": [_settings_copy(file), *data],
        "params": ["seed"] * seeded,
        "outs": [model],
    }
    # A report fetches no address on the word of a model's folder alone.
    urls = filter(_is_url, _many(content.get("signals")))
    inputs = " ".join([model, *(f"--signals {_word(url)}" for url in urls)])
    evaluate = {
        "cmd": [check, f"sominfer evaluate {inputs} --experiment {_word(own)} --out {report}"],
        "deps": [model, *data],
        "params": [{own: None}],
        "outs": [report],
    }
    plots = {
        f"{name}-{plot}": {**axes, "y": {f"{report}/plots/{plot}.csv": list(axes["y"])}}
        for plot, axes in _PLOTS.items()
    }
    stages: dict[str, Any] = {
        f"settings-{name}": settings,
        f"train-{name}": train,
        f"evaluate-{name}": evaluate,
    }
    return Stages(stages, [f"{model}/validation.json", f"{report}/metrics.json"], plots)


def _linked(cohort: str) -> str:
    """A marker. What reads the cohort's data waits for it, and so for the links."""
    return f"out/settings/{cohort}.linked"


def mark_linked(cohort: Path) -> None:
    write_file(study_of(cohort) / _linked(_name_and_store(cohort)[0]), b"linked\n")


def _settings_copy(experiment: Path) -> str:
    return f"out/settings/{_slug(experiment.stem)}.json"


def _remote_stores(experiment: Path) -> list[str]:
    stores = [_name_and_store(cohort)[1] for cohort in cohorts_of(experiment)]
    return list(filter(_is_url, [*_many(read_yaml(experiment).get("signals")), *stores]))


def copy_training_settings(file: Path) -> None:
    """With the hash of each store at a URL, so that DVC sees a change of it here."""
    settings = read_yaml(file)
    for key in ("evaluation", "logger"):  # neither changes the weights
        settings.pop(key, None)
    if urls := _remote_stores(file):
        from sominfer.pipeline.store.read import FeatureStore

        settings["stores"] = {url: FeatureStore(url).fingerprint for url in urls}
    text = json.dumps(settings, indent=1, default=str)
    write_file(study_of(file) / _settings_copy(file), f"{text}\n".encode())


def write_stages(study: Path, new: Stages) -> None:
    """Add or replace these entries in dvc.yaml. The rest stays, comments included."""
    file = study / "dvc.yaml"
    read_yaml(file)
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width, yaml.preserve_quotes = 4096, True
    document = yaml.load(file) or {}
    stages = dict(document.get("stages") or {})
    if not stages:
        document["stages"] = {}
    _refuse_clash(new, stages, file)
    for name in new.dropped:
        document["stages"].pop(name, None)
    for name, stage in new.stages.items():
        document["stages"][name] = _with_code(name, stage, study)
    for metric in new.metrics:
        if metric not in document.setdefault("metrics", []):
            document["metrics"].append(metric)
    for name, plot in new.plots.items():
        plots = document.setdefault("plots", [])
        old = next((p for p in plots if isinstance(p, dict) and name in p), None)
        plots.append({name: plot}) if old is None else old.update({name: plot})
    text = io.StringIO()
    yaml.dump(document, text)
    write_file(file, text.getvalue().encode())
    if not is_checkout(study):
        record_version(study)


def check_stages(file: Path) -> None:
    """Refuse stages that no longer fit their YAML, and note an upgrade for DVC to see."""
    study = study_of(file)
    present = read_yaml(study / "dvc.yaml").get("stages") or {}
    for name, stage in stages_for(file).stages.items():
        if fault := _fault(name, stage, present.get(name, {}), file):
            raise SominferError(
                f"{file}: the stage {name} in dvc.yaml {fault}. "
                f"Run `sominfer add {shlex.quote(str(file))}`, then `dvc repro` again."
            )
    if (study / REQUIREMENTS).exists():
        record_version(study)


def _fault(name: str, new: dict[str, Any], old: dict[str, Any], file: Path) -> str | None:
    """The stages that earlier releases wrote must pass, so only the user's own paths count."""
    study = study_of(file)
    if name.startswith(("ingest-", "qc-")):
        for quoted in re.findall(r"'[^']*\$\{[^']*'", " ".join(_many(old.get("cmd")))):
            if "'" in _resolved(quoted[1:-1], study):
                return f"would let the shell read the apostrophe in {quoted}"
    if old and new.get("always_changed") and not old.get("always_changed"):
        return "does not follow a store at a URL"
    if not name.startswith(("ingest-", "pretrain-", "train-")):
        return None
    watched = _watched(old)
    if _inside(file, study) in watched:
        watched += [_settings_copy(file), _linked(name.partition("-")[2])]
    # A stage that watches other paths than its YAML now names would miss their changes.
    lacking = [path for path in _watched(new) if path not in watched]
    if "seed" in watched and "seed" not in _watched(new):
        lacking.append("the file's own seed")
    return f"does not follow {listing(lacking)}" if lacking else None


def paths_of(stage: dict[str, Any], study: Path) -> list[str]:
    """What a stage reads, and what it writes that DVC does not cache."""
    outs = [out for out in stage.get("outs") or [] if isinstance(out, dict)]
    flags = {path: how or {} for out in outs for path, how in out.items()}
    uncached = [path for path in flags if not flags[path].get("cache", True)]
    return [_resolved(str(path), study) for path in [*(stage.get("deps") or []), *uncached]]


def _watched(stage: dict[str, Any]) -> list[str]:
    entries = [entry for key in ("deps", "params", "outs") for entry in stage.get(key) or []]
    return [next(iter(entry)) if isinstance(entry, dict) else entry for entry in entries]


def _refuse_clash(new: Stages, present: dict[str, Any], file: Path) -> None:
    """Two files of one name would share outputs. A file that has moved is not a clash."""

    def origin(stage: dict[str, Any]) -> str | None:
        return next((next(iter(p)) for p in stage.get("params") or [] if isinstance(p, dict)), None)

    own = next(filter(None, map(origin, new.stages.values())), None)
    for name in new.stages:
        other = origin(present.get(name) or {})
        if other and other != own and (file.parent / other).exists():
            raise SominferError(f"{file}: the stage {name} belongs to {other}. Rename {own}.")


def _with_code(name: str, stage: dict[str, Any], study: Path) -> dict[str, Any]:
    code = _CODE.get(name.partition("-")[0], [])
    if code and not is_checkout(study):
        code = [REQUIREMENTS]
    merged = {**stage, "deps": [*stage.get("deps", []), *code]}
    keys = ("desc", "cmd", "deps", "params", "outs", "always_changed")
    return {key: merged[key] for key in keys if merged.get(key)}


def _name_and_store(cohort: Path) -> tuple[str, str]:
    content = read_yaml(cohort)
    name = str(content.get("name") or cohort.stem)
    return _slug(name), str(content.get("store") or f"out/stores/{name}.zarr")


def _is_yaml(place: str) -> bool:
    return place.lower().endswith((".yaml", ".yml"))


def _is_url(place: str) -> bool:
    return "://" in place


def _many(value: object) -> list[str]:
    items = value if isinstance(value, list) else [] if value is None else [value]
    return [
        str(Path(str(item)).expanduser()) if str(item)[:1] == "~" else str(item) for item in items
    ]


def _resolved(text: str, study: Path) -> str:
    file = study / "params.yaml"
    params = read_yaml(file) if "${" in text and file.is_file() else {}
    return re.sub(r"\$\{(\w+)\}", lambda match: str(params.get(match[1], match[0])), text)


def _inside(file: Path, study: Path) -> str:
    text = Path(os.path.relpath(file.absolute(), study)).as_posix()
    if "${" in text:
        raise SominferError(
            f"{file}: DVC would read ${{...}} in this path as a parameter. Rename it."
        )
    return text


def _slug(name: str) -> str:
    """DVC allows no other punctuation in a stage's name."""
    return re.sub(r"[^\w-]+", "_", name)


def _word(path: str) -> str:
    """One word of a shell command, whatever it holds."""
    return shlex.quote(f"./{path}" if path.startswith("-") else path)
