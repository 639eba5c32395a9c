from functools import cache
from typing import NamedTuple

import pytest
from botocore.loaders import create_loader

from harness.cli.main import main
from harness.emulator.server.process import EmulatorProcess
from harness.emulator.settings import Settings
from tests.aws.support import USER_ITEM
from tests.support.fault_proxy import FaultProxy
from tests.support.scenarios import build_table_spec

create_shared_loader = cache(create_loader)


class CommandResult(NamedTuple):
    status: int
    output: str


@pytest.fixture(autouse=True)
def shared_service_models(monkeypatch):
    """Share one loader between botocore sessions, so that the service models are parsed once."""
    monkeypatch.setattr("botocore.session.create_loader", create_shared_loader)


@pytest.fixture(autouse=True)
def journal_directory(tmp_path, monkeypatch):
    """The journal directory of this process, which the processes of the `launcher` fixture also use."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state/gsi-harness"


@pytest.fixture(scope="package")
def shared_emulator():
    with EmulatorProcess(Settings(lag="0")) as process:
        yield process


@pytest.fixture
def emulator(shared_emulator):
    """An emulator whose only table is Things, which holds USER_ITEM."""
    for name in shared_emulator.call("ListTables", {})["TableNames"]:
        shared_emulator.call("DeleteTable", {"TableName": name})
    shared_emulator.call("CreateTable", build_table_spec(BillingMode="PAY_PER_REQUEST"))
    shared_emulator.call("PutItem", {"TableName": "Things", "Item": USER_ITEM})
    return shared_emulator


@pytest.fixture
def proxy(emulator):
    with FaultProxy(emulator) as server:
        yield server


@pytest.fixture
def run_command(capsys):
    """A function that runs `gsi-harness` in this process."""

    def run_main(*arguments):
        status = main([str(argument) for argument in arguments])
        return CommandResult(status, "".join(capsys.readouterr()))

    return run_main


@pytest.fixture
def set_environment(monkeypatch):
    """A function that sets environment variables for this process and its children. The value None unsets one."""

    def set_variables(**variables):
        for name, value in variables.items():
            if value is None:
                monkeypatch.delenv(name, raising=False)
            else:
                monkeypatch.setenv(name, str(value))

    return set_variables


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
