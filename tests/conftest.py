import os
import signal

import boto3
import pytest
from hypothesis import settings
lazy from moto.cloudwatch.models import cloudwatch_backends
lazy from moto.server import ThreadedMotoServer

from tests.support.processes import Launcher

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No test may find a real account, whatever the shell holds.
for name in [name for name in os.environ if name.startswith(("AWS_", "LOCUST_")) or name.lower().endswith("_proxy")]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)


@pytest.fixture
def launcher(tmp_path):
    launcher = Launcher(tmp_path)
    yield launcher
    for process in launcher.processes:
        process.kill_process_tree()


@pytest.fixture
def cloudwatch():
    """A client of moto's CloudWatch, served on loopback."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield boto3.client("cloudwatch", endpoint_url="http://{}:{}".format(*server.get_host_and_port()))
    server.stop()
    cloudwatch_backends.reset()
