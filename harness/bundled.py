"""Locates the locustfiles and dashboards that are distributed with the harness."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent
_WHEEL_DATA_DIRECTORY = _PACKAGE_DIRECTORY / "_bundled"
# A wheel contains copies inside the package. In a checkout, the originals are next to the package.
_DATA_DIRECTORY = _WHEEL_DATA_DIRECTORY if _WHEEL_DATA_DIRECTORY.is_dir() else _PACKAGE_DIRECTORY.parent

LOCUSTFILES_DIRECTORY = _DATA_DIRECTORY / "locustfiles"
DASHBOARDS_DIRECTORY = _DATA_DIRECTORY / "dashboards"
