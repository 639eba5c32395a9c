"""Runs signup.yaml. Usage: locust -f locustfiles/signup.py --headless"""

from pathlib import Path

from harness.users import ScenarioUser


class SignUp(ScenarioUser):
    scenario = Path(__file__).with_suffix(".yaml")
