"""A failed condition reports no capacity, but costs the size of the stored item."""

import pytest

from harness.emulator.settings import Settings
from harness.report.files import save_run
from harness.report.terminal_run import print_summary
from harness.report.web_rows import build_result_rows
from harness.simulation.runner import simulate_design
from tests.support.scenarios import build_scenario

NOT_EXISTS_CONDITION = {"condition": {"id": {"exists": False}}}
INCREMENT_STEP = {"update": {"key": {"id": "d{n}"}, "add": {"total": 1}}}


@pytest.mark.parametrize(
    ("step", "expected_units"),
    [
        ({"put": {"id": "d{n}"}, **NOT_EXISTS_CONDITION}, 98),
        ({"put": {"id": "d{n}", "body": {"pad": 150_000}}, **NOT_EXISTS_CONDITION}, 147),
        ({"delete": {"key": {"id": "d{n}"}}, **NOT_EXISTS_CONDITION}, 98),
        ({"delete": {"key": {"id": "missing"}}, "condition": {"id": {"exists": True}}}, 1),
        (
            {
                "transaction": [
                    {"put": {"id": "d{n}"}, **NOT_EXISTS_CONDITION},
                    {"put": {"id": "new", "body": {"pad": 3000}}},
                ]
            },
            202,
        ),
        (
            {
                "transaction": [
                    INCREMENT_STEP,
                    {"check": {"key": {"id": "missing"}}, "condition": {"id": {"exists": True}}},
                ]
            },
            198,
        ),
    ],
)
def test_cost_per_million_counts_failed_conditions(step, expected_units):
    preload = {"count": 20, "put": {"id": "d{n}", "body": {"pad": 100_000}}}
    scenario_model = build_scenario(step, rate=20, values={"n": {"sequence": 1, "cycle": 20}}, preload=preload)
    result = simulate_design(scenario_model, settings=Settings(throttle=False))
    assert result.flows["thing"].rejected == 40
    assert result.cost.per_million_arrivals == pytest.approx(expected_units * 0.625)
    assert result.emulator.stats["table"]["consumed"]["write"] == 20 * 98 + 40 * expected_units
    assert result.cost.run.total == pytest.approx((20 * 98 + 40 * expected_units) * 0.625e-6)


def test_every_report_shows_the_total_run_cost(tmp_path, capsys):
    preload = {"count": 20, "put": {"id": "d{n}", "body": {"pad": 100_000}}}
    scenario_model = build_scenario(
        {"put": {"id": "d{n}"}, **NOT_EXISTS_CONDITION}, values={"n": {"sequence": 1, "cycle": 20}}, preload=preload
    )
    result = save_run(simulate_design(scenario_model, settings=Settings(throttle=False)), tmp_path)
    print_summary(result, tmp_path)
    reports = [capsys.readouterr().out, str(list(build_result_rows(result)))]
    for report in (*reports, *((tmp_path / name).read_text() for name in ("report.html", "summary.md"))):
        assert "61.25 for a million arrivals" in report
        assert "0.0135 for this whole run" in report
