"""Test `gsi-harness dashboards` with a real Prometheus and a fake Grafana."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from dashboards.source import build
from harness.bundled import DASHBOARDS_DIRECTORY
from harness.cli.main import main
from harness.errors import RunError
from harness.prometheus import dashboard_launcher
from harness.prometheus.dashboard_launcher import DashboardLauncher
from tests.prometheus import fake_grafana
from tests.support.programs import find_free_port, find_program


@pytest.fixture(autouse=True)
def isolated_command(tmp_path, monkeypatch):
    """Make the command return once it is ready, instead of running until Ctrl-C."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(DashboardLauncher, "monitor_processes", lambda _: None)


@pytest.fixture
def no_retries(monkeypatch):
    monkeypatch.setattr(dashboard_launcher, "_DATASOURCE_TIMEOUT_SECONDS", 0)


@pytest.fixture(scope="module")
def prometheus_url(tmp_path_factory):
    program = Path(find_program("prometheus"))
    with DashboardLauncher(tmp_path_factory.mktemp("prometheus")) as launcher:
        yield launcher.start_prometheus(program, find_free_port(), [f"127.0.0.1:{find_free_port()}"])


def install_grafana(home_directory, bundled_directory=None):
    """Return the path of a fake Grafana program, with the plugin in `bundled_directory` if that is given."""
    for name in ("bin", "conf"):
        (home_directory / name).mkdir(parents=True)
    (home_directory / "conf/defaults.ini").touch()
    executable = home_directory / "bin/grafana"
    executable.write_text(f"#!{sys.executable}\n{Path(fake_grafana.__file__).read_text()}")
    executable.chmod(0o755)
    if bundled_directory:
        fake_grafana.install_plugin(bundled_directory)
    return executable


def start_and_stop_grafana(executable, prometheus_url):
    with DashboardLauncher(Path("state")) as launcher:
        launcher.start_grafana(executable, find_free_port(), prometheus_url)


def test_grafana_gets_every_variable_that_its_files_use_and_is_stopped(tmp_path, monkeypatch, prometheus_url):
    monkeypatch.setenv("GF_DATABASE_URL", "the user's own")
    start_and_stop_grafana(install_grafana(tmp_path, tmp_path / "data/plugins-bundled"), prometheus_url)
    invocation = json.loads(Path("invocation.json").read_text())
    config_directory = DASHBOARDS_DIRECTORY / "grafana"
    environment = invocation["environment"]
    assert invocation["arguments"] == ["server", f"--homepath={tmp_path}", f"--config={config_directory}/grafana.ini"]
    assert environment["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert "GF_DATABASE_URL" not in environment
    providers_path = Path(environment["GF_PATHS_PROVISIONING"], "dashboards/gsi-harness.yaml")
    (provider,) = yaml.safe_load(providers_path.read_text())["providers"]
    assert environment[provider["options"]["path"].removeprefix("$")] == str(build.OUTPUT_DIRECTORY)
    with pytest.raises(ProcessLookupError):
        os.kill(invocation["pid"], 0)


def test_the_plugin_of_a_deb_or_rpm_package_is_found(tmp_path, prometheus_url):
    executable = install_grafana(tmp_path / "usr/share/grafana", tmp_path / "var/lib/grafana/plugins-bundled")
    start_and_stop_grafana(executable, prometheus_url)


def test_a_datasource_that_cannot_query_prometheus_is_reported(tmp_path, prometheus_url, no_retries):
    executable = install_grafana(tmp_path, tmp_path / "data/plugins-bundled")
    with pytest.raises(RunError, match=r"data source cannot query Prometheus at .*/wrong: HTTP Error 404"):
        start_and_stop_grafana(executable, f"{prometheus_url}/wrong")


def test_a_missing_plugin_fails_the_command_until_the_printed_command_is_run(
    tmp_path, monkeypatch, capsys, prometheus_url, no_retries
):
    executable = install_grafana(tmp_path / "home brew")
    monkeypatch.setenv("PATH", f"{executable.parent}{os.pathsep}{os.environ['PATH']}")
    # Each start of Prometheus waits 5 s for its first target list.
    monkeypatch.setattr(DashboardLauncher, "start_prometheus", lambda *_: prometheus_url)
    ports = ["--grafana-port", str(find_free_port()), "--prometheus-port", str(find_free_port())]
    arguments = ["dashboards", *ports, "--data", "state"]

    assert main(arguments) == 2
    output = capsys.readouterr()
    assert output.out == ""
    assert "Grafana has no Prometheus data source plugin" in output.err
    subprocess.run(output.err.partition("start again: ")[2], shell=True, check=True)

    assert main(arguments) == 0
    assert f"Grafana: http://127.0.0.1:{ports[1]}/d/gsi-live-run" in capsys.readouterr().out
