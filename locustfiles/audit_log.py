"""Runs audit_log.yaml. Usage: locust -f locustfiles/audit_log.py --headless"""

from pathlib import Path

from harness.users import ScenarioUser


class AuditLog(ScenarioUser):
    scenario = Path(__file__).with_suffix(".yaml")
