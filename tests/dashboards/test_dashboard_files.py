"""Tests the committed dashboards, alert rules and Compose files, and the launcher's errors, without Grafana."""

import json
import socket
import subprocess
from pathlib import Path

import pytest
import yaml

from dashboards.source import build
from harness.bundled import DASHBOARDS_DIRECTORY
from harness.cli.main import main
from harness.errors import ConfigurationError, RunError
from harness.prometheus.dashboard_launcher import DashboardLauncher, find_grafana_home, validate_port_available
from harness.prometheus.grafana_datasource import DATASOURCE_UID
from tests.support.programs import find_free_port, find_program


def test_the_committed_json_matches_the_generated_json():
    committed_files = {path.name: path.read_text() for path in build.OUTPUT_DIRECTORY.iterdir()}
    assert committed_files == build.render_dashboards(), "run: python -m dashboards.source.build"


@pytest.mark.parametrize("name", build.render_dashboards())
def test_panels_have_a_unit_and_a_description_and_do_not_overlap(name):
    panels = json.loads((build.OUTPUT_DIRECTORY / name).read_text())["panels"]
    cells = [
        (rectangle["x"] + x, rectangle["y"] + y)
        for rectangle in (panel["gridPos"] for panel in panels)
        for x in range(rectangle["w"])
        for y in range(rectangle["h"])
    ]
    assert len(cells) == len(set(cells))
    assert max(x for x, _ in cells) == 23
    assert len({panel["id"] for panel in panels}) == len(panels)
    for panel in (panel for panel in panels if panel["type"] != "row"):
        assert panel["fieldConfig"]["defaults"]["unit"]
        assert panel["description"]
        assert {element["datasource"]["uid"] for element in (panel, *panel["targets"])} == {"${datasource}"}


@pytest.mark.parametrize(
    "arguments",
    [
        ("check", "config", DASHBOARDS_DIRECTORY / "prometheus/prometheus.yml"),
        ("test", "rules", Path(__file__).with_name("alerts_test.yml")),
    ],
    ids=["config", "rules"],
)
def test_promtool_passes(arguments):
    process = subprocess.run([find_program("promtool"), *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


def read_compose_services(file_name):
    return yaml.safe_load((DASHBOARDS_DIRECTORY / file_name).read_text())["services"]


def test_containers_are_pinned_bind_to_loopback_and_mount_existing_files():
    desktop = read_compose_services("compose.yaml")
    linux = read_compose_services("compose.linux.yaml")
    for name, service in desktop.items():
        assert service["image"] == linux[name]["image"]
        assert service["image"].rpartition(":")[2].count(".") == 2
        assert [port.rpartition(":")[0].rpartition(":")[0] for port in service["ports"]] == ["127.0.0.1"]
    assert "--web.listen-address=127.0.0.1:9090" in linux["prometheus"]["command"]
    assert linux["grafana"]["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    for services in (desktop, linux):
        assert services["grafana"]["healthcheck"]["test"][-1].endswith(f"/api/datasources/uid/{DATASOURCE_UID}/health")
    mounts = [mount for service in (*desktop.values(), *linux.values()) for mount in service.get("volumes", ())]
    assert all((DASHBOARDS_DIRECTORY / mount.split(":")[0]).exists() for mount in mounts if mount.startswith("."))


def write_executable(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def test_the_home_directory_of_a_grafana_package_is_found(tmp_path):
    grafana = write_executable(tmp_path / "usr/sbin/grafana")
    with pytest.raises(ConfigurationError, match=r"defaults\.ini"):
        find_grafana_home(grafana)
    write_executable(tmp_path / "usr/share/grafana/conf/defaults.ini")
    assert find_grafana_home(grafana) == tmp_path / "usr/share/grafana"


def test_an_exited_process_is_reported_with_its_error_log_line(tmp_path):
    write_executable(tmp_path / "prometheus", "a regular file at the path of the database directory")
    scrape_target = f"127.0.0.1:{find_free_port()}"
    with (
        DashboardLauncher(tmp_path) as dashboard_launcher,
        pytest.raises(RunError, match=r"prometheus \w+ with status \d+: .*(?i:error)"),
    ):
        dashboard_launcher.start_prometheus(Path(find_program("prometheus")), find_free_port(), [scrape_target])


def test_a_port_in_use_is_rejected():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(ConfigurationError, match="--grafana-port"),
    ):
        validate_port_available(listener.getsockname()[1], "--grafana-port")


def test_a_missing_program_is_reported_with_an_install_hint(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for name in ("prometheus", "grafana"):
        assert main(["dashboards"]) == 2
        assert f"{name} is not on PATH; get it with `" in capsys.readouterr().err
        write_executable(tmp_path / name)
