"""Runs any scenario file. Usage: locust -f locustfiles/scenario.py --scenario FILE --headless"""

from harness.users import ScenarioUser


class Scenario(ScenarioUser):
    pass
