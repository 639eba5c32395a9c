"""Parse Prometheus metrics, and set up the collector and the CloudWatch data that they come from."""

import re
import subprocess
import time
from datetime import UTC, datetime
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from harness.scenario.model.table import TableSpec
from tests.support.programs import find_program
from tests.support.scenarios import build_table_spec


class MetricsPage:
    def __init__(self, content):
        self.content = content
        families = text_string_to_metric_families(content.decode())
        self.samples = [sample for family in families for sample in family.samples]

    @classmethod
    def from_url(cls, url):
        with urlopen(url, timeout=30) as response:
            return cls(response.read())

    @classmethod
    def from_builder(cls, builder):
        return cls(b"".join(builder.render_families()))

    @property
    def series_keys(self):
        return sorted((sample.name, *sorted(sample.labels.items())) for sample in self.samples)

    def get_values(self, name, **labels):
        return [
            sample.value for sample in self.samples if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def get_value(self, name, **labels):
        (value,) = self.get_values(name, **labels)
        return value

    def get_total(self, name, **labels):
        return sum(self.get_values(name, **labels))

    def check_with_promtool(self):
        command = [find_program("promtool"), "check", "metrics"]
        process = subprocess.run(command, input=self.content, capture_output=True)
        assert (process.returncode, process.stderr.decode()) == (0, "")


def build_create_table_input(*indexes, **overrides):
    return TableSpec.model_validate(build_table_spec(*indexes, **overrides)).to_definition()


def start_collector(launcher, host, *options, environment=None):
    command = ["collect", "-H", host, "--table", "Things", "--metrics-port", 0, *options]
    return launcher.start_process("gsi-harness", *command, environment=environment)


def wait_for_metrics_url(process):
    return re.search(r"http://\S+/metrics", process.wait_for_output("/metrics").output)[0]


def put_datapoint(cloudwatch, metric, value, minutes_ago, **dimensions):
    dimensions = {"TableName": "Things", **dimensions}
    datapoint = {
        "MetricName": metric,
        "Dimensions": [{"Name": name, "Value": dimension_value} for name, dimension_value in dimensions.items()],
        "Timestamp": datetime.fromtimestamp((time.time() // 60 - minutes_ago) * 60, UTC),
        "Value": value,
    }
    cloudwatch.put_metric_data(Namespace="AWS/DynamoDB", MetricData=[datapoint])
