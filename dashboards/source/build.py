"""Generates the dashboards' JSON files. Run it with `python -m dashboards.source.build`."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from . import designs, live_run, table_health

OUTPUT_DIRECTORY = Path(__file__).parent.parent / "grafana" / "dashboards"


def render_dashboards() -> dict[str, str]:
    """Return the JSON text of each dashboard by file name."""
    modules = {"live-run.json": live_run, "designs.json": designs, "table-health.json": table_health}
    encoder = JSONEncoder(sort_keys=True, indent=2)
    return {name: encoder.encode(module.build_dashboard().build()) + "\n" for name, module in modules.items()}


if __name__ == "__main__":
    for name, text in render_dashboards().items():
        (OUTPUT_DIRECTORY / name).write_text(text)
