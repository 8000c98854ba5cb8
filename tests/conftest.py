import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side on few cores, where thread pools only get in each other's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")
os.environ.setdefault("DVC_NO_ANALYTICS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder with real recordings (data/) and generators of test files (bench/)."""
    folder = os.environ.get("SOMINFER_SHARED")
    if not folder or not Path(folder, "data").is_dir():
        pytest.skip("SOMINFER_SHARED does not name the folder of real data")
    return Path(folder).resolve()
