import subprocess
import sys

IMPORT_SCRIPT = """
import importlib, logging, pkgutil

loggers = [logging.getLogger(name) for name in (None, "botocore", "boto3", "aiobotocore", "urllib3")]
for logger in loggers:
    logger.setLevel(logging.INFO)

import harness.aws

for module in pkgutil.walk_packages(harness.aws.__path__, "harness.aws."):
    importlib.import_module(module.name)
assert [logger.level for logger in loggers] == [logging.INFO] * len(loggers), loggers
"""


def test_importing_the_package_changes_no_log_level_and_needs_no_type_stubs():
    script = f"import sys; sys.modules['types_boto3_dynamodb'] = None\n{IMPORT_SCRIPT}"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
