"""Read input files within a size limit, and locate the state directory."""

import os
from pathlib import Path

from harness.errors import ConfigurationError


def create_size_error(path: Path, max_bytes: int) -> ConfigurationError:
    return ConfigurationError(f"{path}: larger than the limit of {max_bytes / 1e6:g} MB")


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise ConfigurationError(f"{path}: {error.strerror}") from None
    if len(content) > max_bytes:
        raise create_size_error(path, max_bytes)
    return content


def read_text(path: Path, max_bytes: int) -> str:
    try:
        return read_bytes(path, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ConfigurationError(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None


def get_state_directory() -> Path:
    """Return the directory of the files that outlive a process: clean-up journals and the dashboards' databases."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "gsi-harness")
