"""Find the plugin of Grafana's Prometheus data source, and check that the data source works.

Since Grafana 13.2 the data source is a plugin. Without it Grafana starts and /api/health passes, but every query fails.
"""

import json
import os
import shlex
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError

from harness.prometheus.server import fetch_local_url

DATASOURCE_UID = "gsi-prometheus"

_PLUGIN_ID = "prometheus"
_MISSING_PLUGIN_MESSAGE_ID = "plugin.notRegistered"
_REQUEST_TIMEOUT_SECONDS = 5


class DatasourceError(Exception):
    def __init__(self, message: str, is_plugin_missing: bool = False) -> None:
        super().__init__(message)
        self.is_plugin_missing = is_plugin_missing


def find_bundled_plugins(home_directory: Path) -> Path | None:
    """Return the readable directory in which the Grafana at `home_directory` ships the plugin, if there is one."""
    candidates = [home_directory / "data/plugins-bundled"]
    if home_directory.match("usr/share/grafana"):
        # The deb and rpm packages move the directory there, and pass its path only to their own systemd service.
        candidates.append(home_directory.parents[2] / "var/lib/grafana/plugins-bundled")
    return next((path for path in candidates if os.access(path / _PLUGIN_ID / "plugin.json", os.R_OK)), None)


def format_install_command(program: Path, home_directory: Path, plugins_directory: Path) -> str:
    options = ["--homepath", home_directory, "--pluginsDir", plugins_directory]
    return shlex.join(map(str, [program, "cli", *options, "plugins", "install", _PLUGIN_ID]))


def check_datasource(grafana_url: str) -> None:
    """Raise DatasourceError unless Grafana's health check, a query sent through the plugin to Prometheus, passes."""
    url = f"{grafana_url}/api/datasources/uid/{DATASOURCE_UID}/health"
    try:
        try:
            body = fetch_local_url(url, _REQUEST_TIMEOUT_SECONDS)
        except HTTPError as error_response:
            with error_response:
                body = error_response.read()
        health = json.loads(body)
    except (OSError, HTTPException, ValueError) as error:
        raise DatasourceError(f"no valid response from {url}: {error}") from None
    match health:
        case {"status": "OK"}:
            return
        case {"message": str(message)}:
            raise DatasourceError(" ".join(message.split()), health.get("messageId") == _MISSING_PLUGIN_MESSAGE_ID)
    raise DatasourceError(f"unexpected response from {url}: {body[:200]!r}")
