"""Runs flash_sale.yaml. Usage: locust -f locustfiles/flash_sale.py --headless"""

from pathlib import Path

from harness.users import ScenarioUser


class FlashSale(ScenarioUser):
    scenario = Path(__file__).with_suffix(".yaml")
