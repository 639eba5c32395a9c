import pytest

from harness.errors import ConfigurationError
from harness.results.storage import reserve_output_directory


def test_reserved_directory_is_exclusive_until_released(tmp_path):
    with reserve_output_directory(tmp_path), pytest.raises(ConfigurationError, match="in use by another run"):
        reserve_output_directory(tmp_path).__enter__()
    with reserve_output_directory(tmp_path):
        (tmp_path / "result.json").touch()
    with pytest.raises(ConfigurationError, match="never overwritten"):
        reserve_output_directory(tmp_path).__enter__()
    assert [path.name for path in tmp_path.iterdir()] == ["result.json"]


def test_only_new_and_unused_directories_are_removed(tmp_path):
    (tmp_path / "existing").mkdir()
    with reserve_output_directory(tmp_path / "existing/new/run") as directory:
        assert directory.is_dir()
    assert list(tmp_path.rglob("*")) == [tmp_path / "existing"]


def test_file_in_place_of_the_directory_is_reported(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigurationError, match="cannot be saved there"):
        reserve_output_directory(tmp_path / "file").__enter__()
