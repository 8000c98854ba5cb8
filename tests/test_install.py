"""The package as a user gets it: installed outside the checkout, with nothing but its own files."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from demo_study import shrink, study_environment

CHECKOUT = Path(__file__).parents[1]
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """A copy of the working tree, as a git repository."""
    if not (CHECKOUT / ".git").exists():
        pytest.skip("not a git checkout")
    copy = tmp_path / "repository"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=CHECKOUT).splitlines():
        if (CHECKOUT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name, follow_symlinks=False)
    for step in (["init"], ["add", "."], ["commit", "-m", "copy"]):
        run(*GIT, *step, cwd=copy)
    return copy


@pytest.mark.parametrize("origin", ["wheel", "git URL"])
def test_the_demo_runs_from_an_installed_package(repository, tmp_path, origin):
    source = f"git+{repository.as_uri()}"
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", repository)
        [source] = repository.glob("dist/*.whl")
    # The new environment borrows the dependencies, but not the hook that finds the checkout.
    venv.create(tmp_path / "env", symlinks=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "env/bin/python"
    flags = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
    run(python, "-m", "pip", "install", *flags, source, cwd=tmp_path)
    shutil.rmtree(repository)
    where = run(python, "-c", "import sominfer.training as t; print(t.__file__)", cwd=tmp_path)
    assert where.startswith(str(packages))

    environment = study_environment()
    environment["PATH"] = f"{python.parent}{os.pathsep}{environment['PATH']}"
    run("sominfer", "init", "study", "--demo", cwd=tmp_path, env=environment)
    study = {"cwd": tmp_path / "study", "env": environment}
    shrink(study["cwd"])
    run("dvc", "repro", **study)
    metrics = json.loads((study["cwd"] / "out/reports/simulated/metrics.json").read_text())
    assert metrics["simulated"] and 0 < metrics["accuracy"]["model"] < 1
