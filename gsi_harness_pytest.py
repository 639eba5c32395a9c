"""Provides the `gsi_emulator` fixture: a DynamoDB endpoint on which a test controls when an index is updated.

pytest loads this module in every project that has gsi-harness installed, and such a project may have its own module
named `harness`. So this module is outside the package, and imports the package only when the fixture is used. It cannot
use `lazy import`, because pytest reads every attribute of a plugin, which would resolve the import.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from harness.emulator.settings import Settings
    from harness.emulator.testing import EmulatorEndpoint

_PACKAGE_FILE = Path(__file__).with_name("harness") / "__init__.py"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gsi_emulator(**settings): emulator settings for the gsi_emulator fixture")


@pytest.fixture
def gsi_emulator(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[EmulatorEndpoint]:
    """Start an empty emulator with no lag, throttling or conflicts, for every AWS SDK client that the test creates."""
    settings_class, endpoint_class = _import_emulator_classes()
    settings = settings_class(lag="0", throttle=False, transaction_seconds=0)
    for marker in reversed(list(request.node.iter_markers("gsi_emulator"))):
        settings = settings.with_overrides(marker.kwargs)
    with endpoint_class(settings) as endpoint:
        for name, value in endpoint.get_environment().items():
            monkeypatch.setenv(name, value)
        for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield endpoint


@cache
def _import_emulator_classes() -> tuple[type[Settings], type[EmulatorEndpoint]]:
    """Import the classes from our package, even if the project shadows it.

    The modules that they use must not import `harness` lazily: that would resolve to the project's module later.
    """
    with _unshadow_package() if _is_package_shadowed() else nullcontext():
        from harness.emulator.settings import Settings
        from harness.emulator.testing import EmulatorEndpoint
    return Settings, EmulatorEndpoint


def _is_package_shadowed() -> bool:
    module = sys.modules.get("harness")
    spec = find_spec("harness") if module is None else getattr(module, "__spec__", None)
    return not (spec and spec.origin and Path(spec.origin).resolve() == _PACKAGE_FILE.resolve())


@contextmanager
def _unshadow_package() -> Iterator[None]:
    """Bind the name `harness` to our package within the block, and restore the project's modules afterwards."""
    spec = spec_from_file_location("harness", _PACKAGE_FILE)
    assert spec and spec.loader
    project_modules = _pop_harness_modules()
    try:
        sys.modules["harness"] = package = module_from_spec(spec)
        spec.loader.exec_module(package)
        yield
    finally:
        _pop_harness_modules()
        sys.modules.update(project_modules)


def _pop_harness_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "harness"}
