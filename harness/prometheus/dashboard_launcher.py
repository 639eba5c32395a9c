"""Run Prometheus and Grafana as child processes on loopback, configured by the same files as the compose stack."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from harness.bundled import DASHBOARDS_DIRECTORY
from harness.errors import ConfigurationError, RunError
from harness.options import LOOPBACK_HOST
from harness.prometheus.grafana_datasource import (
    DatasourceError,
    check_datasource,
    find_bundled_plugins,
    format_install_command,
)
from harness.prometheus.server import fetch_local_url

_READY_TIMEOUT_SECONDS = 120
_DATASOURCE_TIMEOUT_SECONDS = 15
_STOP_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.1
_INSTALL_HINTS = {
    "prometheus": "`apt install prometheus`, `brew install prometheus` or https://prometheus.io/download/",
    "grafana": "`brew install grafana` or https://grafana.com/grafana/download; --no-grafana skips it",
}


def find_program(name: str) -> Path:
    if not (path := shutil.which(name)):
        docker_hint = f"With Docker, the compose files in {DASHBOARDS_DIRECTORY} start both programs"
        raise ConfigurationError(f"{name} is not on PATH; get it with {_INSTALL_HINTS[name]}. {docker_hint}")
    return Path(path)


def find_grafana_home(program: Path) -> Path:
    """Return Grafana's home directory: the prefix of `program` for an archive, or its share/grafana for a package."""
    prefix = program.resolve().parent.parent
    for home in (prefix, prefix / "share" / "grafana"):
        if (home / "conf" / "defaults.ini").is_file():
            return home
    raise ConfigurationError(
        f"{program}: Grafana's conf/defaults.ini is in neither {prefix} nor {prefix}/share/grafana"
    )


def validate_port_available(port: int, option_name: str) -> None:
    """Raise ConfigurationError if `port` is in use, so that the readiness check cannot pass against another process."""
    try:
        socket.create_server((LOOPBACK_HOST, port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise ConfigurationError(f"port {port} cannot be used: {reason}; choose another {option_name}") from None


class DashboardLauncher(ExitStack):
    """A context manager that stops the processes it started. Their databases are kept in `data_directory`."""

    def __init__(self, data_directory: Path) -> None:
        super().__init__()
        self._data_directory = data_directory.absolute()
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    @cached_property
    def _temporary_directory(self) -> Path:
        """The directory for configuration and log files. It is created on first use, and removed on exit."""
        return Path(self.enter_context(TemporaryDirectory(prefix="gsi-harness-")))

    def start_prometheus(self, program: Path, port: int, targets: Sequence[str]) -> str:
        """Start Prometheus. Return its URL once it is scraping `targets`, so that it misses no part of a later run."""
        for name in ("prometheus.yml", "alerts.yml"):
            shutil.copy(DASHBOARDS_DIRECTORY / "prometheus" / name, self._temporary_directory)
        (self._temporary_directory / "targets.yml").write_text(json.dumps([{"targets": list(dict.fromkeys(targets))}]))
        options = [
            f"--config.file={self._temporary_directory / 'prometheus.yml'}",
            f"--storage.tsdb.path={self._data_directory / 'prometheus'}",
            f"--web.listen-address={LOOPBACK_HOST}:{port}",
        ]
        self._start_process("prometheus", [str(program), *options], {})
        url = f"http://{LOOPBACK_HOST}:{port}"
        self._wait_until_ready(
            "prometheus", f"{url}/api/v1/targets", lambda response: response["data"]["activeTargets"]
        )
        return url

    def start_grafana(self, program: Path, port: int, prometheus_url: str) -> str:
        """Start Grafana. Return its URL once its data source can query Prometheus."""
        config_directory = DASHBOARDS_DIRECTORY / "grafana"
        data_directory = self._data_directory / "grafana"
        home_directory = find_grafana_home(program)
        plugins_directory = data_directory / "plugins"
        extra_environment = {
            "GF_SERVER_HTTP_ADDR": LOOPBACK_HOST,
            "GF_SERVER_HTTP_PORT": str(port),
            "GF_PATHS_DATA": str(data_directory),
            "GF_PATHS_LOGS": str(data_directory / "log"),
            "GF_PATHS_PLUGINS": str(plugins_directory),
            "GF_PATHS_PROVISIONING": str(config_directory / "provisioning"),
            "GSI_DASHBOARDS": str(config_directory / "dashboards"),
            "GSI_PROMETHEUS_URL": prometheus_url,
        }
        if bundled_plugins := find_bundled_plugins(home_directory):
            extra_environment["GF_PATHS_BUNDLED_PLUGINS"] = str(bundled_plugins)
        options = [f"--homepath={home_directory}", f"--config={config_directory / 'grafana.ini'}"]
        self._start_process("grafana", [str(program), "server", *options], extra_environment)
        url = f"http://{LOOPBACK_HOST}:{port}"
        self._wait_until_ready("grafana", f"{url}/api/health", lambda response: response["database"] == "ok")
        try:
            self._wait_for_datasource(url)
        except DatasourceError as error:
            if not error.is_plugin_missing:
                raise RunError(f"Grafana's data source cannot query Prometheus at {prometheus_url}: {error}") from None
            command = format_install_command(program, home_directory, plugins_directory)
            raise ConfigurationError(
                "Grafana has no Prometheus data source plugin, so every panel would be empty. "
                f"Download it once with this command, then start again: {command}"
            ) from None
        return url

    def monitor_processes(self) -> None:
        """Block until a child process exits, then raise RunError."""
        while True:
            self._check_processes_running()
            time.sleep(5 * _POLL_INTERVAL_SECONDS)

    def _start_process(self, name: str, command: list[str], extra_environment: dict[str, str]) -> None:
        self._data_directory.mkdir(parents=True, exist_ok=True)
        # Variables meant for the user's own Grafana would override grafana.ini, and could point at its database.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("GF_")} | extra_environment
        with (self._temporary_directory / f"{name}.log").open("wb") as log_file:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file, env=environment
            )
        self._processes[name] = process
        self.callback(_stop_process, process)

    def _check_processes_running(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                message = _read_last_error(self._temporary_directory / f"{name}.log")
                raise RunError(f"{name} ended with status {process.returncode}: {message}")

    def _wait_for_datasource(self, grafana_url: str) -> None:
        """Retry while the plugin's process may still be starting, then raise the last DatasourceError."""
        deadline = time.monotonic() + _DATASOURCE_TIMEOUT_SECONDS
        while True:
            try:
                check_datasource(grafana_url)
                return
            except DatasourceError:
                self._check_processes_running()
                if time.monotonic() >= deadline:
                    raise
            time.sleep(5 * _POLL_INTERVAL_SECONDS)

    def _wait_until_ready(self, name: str, url: str, is_ready: Callable[[Any], object]) -> None:
        deadline = time.monotonic() + _READY_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            self._check_processes_running()
            with suppress(OSError, HTTPException):
                if is_ready(json.loads(fetch_local_url(url, timeout=5))):
                    return
            time.sleep(_POLL_INTERVAL_SECONDS)
        raise RunError(f"{name} was not ready after {_READY_TIMEOUT_SECONDS} s")


def _read_last_error(log_path: Path) -> str:
    """Return the last line of the log that mentions an error, or else its last line."""
    lines = log_path.read_text(errors="replace").splitlines()
    error_lines = [line for line in lines if "error" in line.lower()]
    return (error_lines or lines or ["no message"])[-1]


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_STOP_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
