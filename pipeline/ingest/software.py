"""The software that decides what a recording's features are."""

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from sominfer import __version__
from sominfer.code_digest import code_digest

ROOMS = ("featurize", "pipeline/recordings", "pipeline/annotations", "pipeline/store")
LIBRARIES = ("numpy", "scipy", "soxr", "mne", "wfdb", "sleepecg", "yasa", "lightgbm")


def feature_software() -> dict[str, str]:
    """When this changes, every file is read again. Features that come out the same are kept."""
    software = {"sominfer": __version__, "code": code_digest(*ROOMS)}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):  # staging is an optional extra
            software[name] = version(name)
    return software
