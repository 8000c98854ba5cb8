import importlib
import sys

import pytest


@pytest.fixture(scope="session")
def bench(shared):
    """Imports a generator of test files, by name."""
    sys.path.insert(0, str(shared / "bench"))
    yield importlib.import_module
    sys.path.remove(str(shared / "bench"))


@pytest.fixture(autouse=True)
def this_machine_only(monkeypatch):
    for name in ("SOMINFER_WORKERS", "SOMINFER_SCHEDULER"):
        monkeypatch.delenv(name, raising=False)
