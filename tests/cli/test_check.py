import pytest

from harness import bundled
from harness.cli.main import main
from tests.scenario.support import write_scenario

SCENARIO_TEXT = """
    values: {id: {uuid: v4}, tag: {choice: ["[red]hot", "{id}"], weights: [3, 1]}}
    flows:
      f:
        steps:
          - put: {id: "{id}", tag: "{tag}", body: {pad: 1500}}
          - update: {set: {tag: "moved-{id}"}}
    load: [{for: 1s, rate: [1, 1000]}]
"""


def run_check(capsys, *arguments):
    exit_code = main(["check", *map(str, arguments)])
    return exit_code, "".join(capsys.readouterr())


def test_check_shows_items_costs_and_the_hottest_key(tmp_path, capsys):
    exit_code, output = run_check(capsys, write_scenario(tmp_path, SCENARIO_TEXT))
    assert exit_code == 0
    assert "  body  S    xxxxxxxxxxxxxxxxxxxx... (1,500 bytes)" in output
    assert ["default", "(table)", "4.00"] in [line.split() for line in output.splitlines()]
    _, units, key, share, peak_units = next(
        line.split() for line in output.splitlines() if line.strip().startswith("ByTag")
    )
    # Two units each to enter, to leave and to enter again; the first two are the hot key's three times in four.
    assert (units, key) == ("6.00", "[red]hot")
    assert float(share.rstrip("%")) == pytest.approx(50, abs=4)
    assert int(peak_units.replace(",", "")) == pytest.approx(3000, rel=0.08)
    assert "more than one partition's 1,000 units" in output


@pytest.mark.parametrize(
    ("text", "expected_exit_code", "expected_message"),
    [
        ("", 0, "There are no flows and no readers."),
        ("flows: {f: {steps: [{put: {id: a, tga: b}}]}}", 0, "ByTag: no write changed it"),
        (
            "load: [{for: 1s, rate: 1}]\nflows: {f: {steps: [{put: {id: a}}, {wait: 1h}]}}",
            0,
            "up to 1 h beyond its load",
        ),
        (
            "load: [{for: 1m, rate: 999}]\nflows: {f: {steps: [{put: {id: {uniform: [1, 300]}, tag: a}}]}}",
            0,
            "change nothing",
        ),
        ("flows: {f: {steps: [{put: {id: {uuid: v4, guessed: true}}}]}}", 0, "are guesses"),
        ("flows: {f: {steps: [{put: {id: a, tag: ''}}]}}", 2, "ValidationException"),
        ("readers: {r: {rate: 1, query: {key: {id: ''}}}}", 2, "ValidationException"),
        ("emulator:\n  lag: 1s\n  throtle: false", 2, "scenario.yaml:8: the emulator has no setting 'throtle'"),
        ("designs: {good: null, bad: {values: {a: '{b}'}}}", 2, "(design bad)"),
    ],
)
def test_check_reports_findings_and_exit_code(tmp_path, capsys, text, expected_exit_code, expected_message):
    outcome = run_check(capsys, write_scenario(tmp_path, text))
    assert outcome[0] == expected_exit_code
    assert expected_message in outcome[1]


def test_check_shows_settings_by_design_and_indexes_that_events_add(tmp_path, capsys):
    text = """
    flows: {f: {steps: [{put: {id: {uuid: v4}, owner: {uuid: v4}}}]}}
    load: [{for: 1m, rate: 10}]
    retry: {preset: legacy}
    designs:
      plain: null
      extended:
        events:
          - at: 30s
            update_table:
              AttributeDefinitions: [{AttributeName: owner, AttributeType: S}]
              GlobalSecondaryIndexUpdates:
                - Create:
                    IndexName: ByOwner
                    KeySchema: [{AttributeName: owner, KeyType: HASH}]
                    Projection: {ProjectionType: KEYS_ONLY}
    """
    exit_code, output = run_check(capsys, write_scenario(tmp_path, text))
    assert exit_code == 0
    lines = output.splitlines()
    assert "Retries: legacy preset, up to 10 attempts." in lines
    assert "Events: at 30 s, add index ByOwner. (extended)" in lines
    assert [line.split()[:3] for line in lines if "(added)" in line] == [["ByOwner", "(added)", "1.00"]]


def test_design_option_limits_check_to_one_design(tmp_path, capsys):
    path = write_scenario(tmp_path, "designs: {bad: {values: {a: '{b}'}}, good: null}")
    assert run_check(capsys, path, "--design", "good")[0] == 0


def test_init_copies_bundled_files_without_overwriting(tmp_path, capsys):
    assert main(["init", str(tmp_path / "demo")]) == 0
    locustfiles_directory = tmp_path / "demo" / "locustfiles"
    assert (locustfiles_directory / "examples" / "outbox.yaml").read_text() == (
        bundled.LOCUSTFILES_DIRECTORY / "examples/outbox.yaml"
    ).read_text()
    assert list((tmp_path / "demo" / "dashboards").rglob("*.json"))

    (locustfiles_directory / "signup.yaml").write_text("mine")
    (locustfiles_directory / "signup.py").unlink()
    capsys.readouterr()
    assert main(["init", str(tmp_path / "demo")]) == 0
    assert (locustfiles_directory / "signup.yaml").read_text() == "mine"
    assert (locustfiles_directory / "signup.py").exists()
    assert capsys.readouterr().out.count("Kept ") == 1
