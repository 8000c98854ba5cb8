"""The package as a user gets it: installed outside the checkout, with nothing but its own files."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from demo_study import study_environment
from ingest_tools import contents

CHECKOUT = Path(__file__).parents[1]
PACKAGES = ("sominfer", "pipeline", "featurize", "training", "configs")
EXPERIMENT = "configs/experiments/simulated.yaml"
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


def install(source, folder):
    """The new environment borrows the dependencies, but not the hook that finds the checkout."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    flags = [
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--no-compile",
        "--ignore-installed",
    ]
    run(folder / "bin/python", "-m", "pip", "install", *flags, source, cwd=folder)
    return contents(packages / "sominfer")


@pytest.mark.slow
def test_a_wheel_and_a_git_url_install_every_file_and_make_a_study(
    repository, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run(sys.executable, "-m", "build", "--no-isolation", repository)
    [wheel] = repository.glob("dist/*.whl")
    files = install(wheel, tmp_path / "env")
    assert files == install(f"git+{repository.as_uri()}", tmp_path / "from-git")
    sources = run("git", "ls-files", *PACKAGES, cwd=repository).splitlines()
    wanted = {name.removeprefix("sominfer/") for name in sources if (repository / name).is_file()}
    assert set(map(str, files)) == wanted
    shutil.rmtree(repository)
    python = tmp_path / "env/bin/python"
    where = run(python, "-c", "import sominfer.training as t; print(t.__file__)", cwd=tmp_path)
    assert where.startswith(str(tmp_path / "env"))

    environment = study_environment()
    environment["PATH"] = f"{python.parent}{os.pathsep}{environment['PATH']}"
    run("sominfer", "init", "study", "--demo", cwd=tmp_path, env=environment)
    run("sominfer", "add", "--check", EXPERIMENT, cwd=tmp_path / "study", env=environment)
