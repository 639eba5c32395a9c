import pytest
import yaml

from tests.aws.support import build_description, override_responses

ESCAPE_SEQUENCE = "\x1b[2J\x9b\u202e"


@pytest.mark.parametrize("source", ["attribute name", "attribute name to file", "index name", "error message"])
def test_import_prints_no_control_character_from_an_endpoint(emulator, proxy, run_command, tmp_path, source):
    description = build_description(emulator)
    index = description["Table"]["GlobalSecondaryIndexes"][0]
    if source == "index name":
        index["IndexName"] += ESCAPE_SEQUENCE
    for attribute in (*index["KeySchema"], *description["Table"]["AttributeDefinitions"]):
        attribute["AttributeName"] = attribute["AttributeName"].replace("state", f"state{ESCAPE_SEQUENCE}")
    error = (400, "AccessDeniedException", ESCAPE_SEQUENCE)
    override_responses(proxy, DescribeTable=error if source == "error message" else description)
    options = ["-o", tmp_path / "scenario.yaml"] * source.endswith("to file")
    status, output = run_command("import", "Things", "--endpoint-url", proxy.url, *options)
    assert status == (0 if source.startswith("attribute") else 2)
    assert not set(output) & set("\x1b\x9b\u202e")
    if source == "attribute name":
        assert yaml.safe_load(output)["table"]["GlobalSecondaryIndexes"][0]["KeySchema"] == index["KeySchema"]
