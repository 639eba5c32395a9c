"""Test that only the command line and --config choose the DynamoDB endpoint or relax a guard."""

import pytest

from tests.support.fault_proxy import FaultProxy
from tests.support.scenarios import write_scenario_file


@pytest.fixture
def scenario_options(launcher):
    return "--scenario", write_scenario_file(launcher.directory, rate=10, seconds=0.3, probes={"share": 0})


@pytest.mark.parametrize(
    ("source", "content", "options"),
    [
        (".locust.conf", "host = {url}", ("--processes", 1)),
        ("pyproject.toml", '[tool.locust]\nhost = "{url}"', ()),
        ("LOCUST_HOST", None, ()),
    ],
)
def test_an_implicit_host_receives_no_request(launcher, http_server, scenario_options, source, content, options):
    url = http_server.url.replace("//", "//name:password@")
    if content:
        (launcher.directory / source).write_text(content.format(url=url))
    environment = {"AWS_SESSION_TOKEN": "token", "LOCUST_HOST": None if content else url}
    locust = launcher.start_locust(*scenario_options, *options, environment=environment).assert_completed()
    assert http_server.requests == []
    assert locust.result["target"]["kind"] == "emulator"
    (notice,) = [line for line in locust.output.splitlines() if f"Ignored host {http_server.url} from " in line]
    assert f"{source}. The default is the embedded emulator" in notice
    assert "-H or --endpoint-url on the command line" in notice


def test_every_guarded_option_in_locust_conf_is_ignored(launcher, http_server, scenario_options):
    settings = {"host": http_server.url, "endpoint-url": http_server.url, "table": "Orders", "max-cost": 50}
    settings |= {"max-throttles": 1000, "allow-writes": "true", "allow-streams": "true", "cloudwatch": "true"}
    (launcher.directory / "locust.conf").write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
    locust = launcher.start_locust(*scenario_options).assert_completed()
    assert http_server.requests == []
    assert locust.result["target"]["kind"] == "emulator"
    for name, value in settings.items():
        assert f"Ignored {f'{name} {value}'.removesuffix(' true')} from locust.conf" in locust.output


def test_a_config_file_chooses_the_endpoint_despite_locust_host(launcher, emulator, http_server, scenario_options):
    (launcher.directory / "chosen.conf").write_text(f"host = {emulator.url}")
    locust = launcher.start_locust(
        *scenario_options, "--config", "chosen.conf", environment={"LOCUST_HOST": http_server.url}
    )
    assert locust.assert_completed().result["target"]["endpoint"] == emulator.url
    assert http_server.requests == []


@pytest.mark.parametrize(
    ("setting", "options", "expected_error"),
    [
        ("allow-writes = true", ("--table", "Orders"), "--table Orders needs --allow-writes"),
        ("max-cost = 0", (), "--max-cost 0"),
    ],
)
def test_an_implicit_file_can_only_tighten_a_guard(
    launcher, emulator, scenario_options, setting, options, expected_error
):
    (launcher.directory / "locust.conf").write_text(setting)
    with FaultProxy(emulator) as proxy:
        locust = launcher.start_locust(*scenario_options, "--endpoint-url", proxy.url, *options).assert_exit_code(2)
    assert expected_error in locust.error_line
    assert not {"CreateTable", "PutItem"} & set(proxy.operations)
