"""A fake `grafana` program, written from Grafana 13's documentation and source. It does not show that Grafana works.

It reads the real provisioning files, and its data source sends a real query to the provisioned URL.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.request import urlopen

import yaml


def install_plugin(plugins_directory):
    (plugins_directory / "prometheus").mkdir(parents=True)
    (plugins_directory / "prometheus/plugin.json").write_text("{}")


def load_datasources():
    path = Path(os.environ["GF_PATHS_PROVISIONING"], "datasources/prometheus.yaml")
    return yaml.safe_load(os.path.expandvars(path.read_text()))["datasources"]


def get_datasource_health(datasource):
    home_directory = Path(sys.argv[2].removeprefix("--homepath="))
    bundled_directory = os.environ.get("GF_PATHS_BUNDLED_PLUGINS", home_directory / "data/plugins-bundled")
    plugin_directories = (os.environ["GF_PATHS_PLUGINS"], bundled_directory)
    if not any(Path(directory, datasource["type"], "plugin.json").exists() for directory in plugin_directories):
        return 404, {"statusCode": 404, "messageId": "plugin.notRegistered", "message": "Plugin not registered"}
    try:
        urlopen(f"{datasource['url']}/api/v1/query?query=1%2B1").close()
    except OSError as error:
        message = f"{error} - There was an error returned querying the Prometheus API."
        return 400, {"status": "ERROR", "message": message}
    return 200, {"status": "OK", "message": "Successfully queried the Prometheus API."}


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = 404, {"message": "Not found"}
        if self.path == "/api/health":
            status, body = 200, {"database": "ok"}
        for datasource in load_datasources():
            if self.path == f"/api/datasources/uid/{datasource['uid']}/health":
                status, body = get_datasource_health(datasource)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def run_command():
    match sys.argv[1:]:
        case ["cli", "--homepath", _, "--pluginsDir", plugins_directory, "plugins", "install", "prometheus"]:
            install_plugin(Path(plugins_directory))
        case ["server", *_]:
            invocation = {"arguments": sys.argv[1:], "environment": dict(os.environ), "pid": os.getpid()}
            Path("invocation.json").write_text(json.dumps(invocation))
            address = os.environ["GF_SERVER_HTTP_ADDR"], int(os.environ["GF_SERVER_HTTP_PORT"])
            HTTPServer(address, RequestHandler).serve_forever()
        case _:
            sys.exit(f"unknown arguments: {sys.argv[1:]}")


if __name__ == "__main__":
    run_command()
