"""The command line is read as it was meant, or refused, and the manual knows every option."""

import json
import re

import pytest
from conftest import ROOT

EXAMPLE = (ROOT / "examples/upscaler/upscaler.onnx", "--data", ROOT / "examples/upscaler/images", "--size", 8)
# Each command with what it requires.
COMMANDS = {name: f"{name} m" for name in ("compare", "check", "build", "bench", "table show")}
COMMANDS |= {name: f"{name} m -o o" for name in ("quantize", "calibrate", "extract", "table merge", "table convert")}
COMMANDS["table diff"] = "table diff a b"


@pytest.fixture(scope="module")
def options(tare):
    """Each command's options, with the kind of value that its help shows."""
    pattern = re.compile(r"^(?: {2}-\w, +| {10})(--[\w-]+)(?: (\S+))?", re.MULTILINE)
    return [(command, *found) for command in COMMANDS for found in pattern.findall(tare(*command.split(), "-h").stdout)]


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("NUMBER", "0,5", "cannot read '0,5'. Give a number, with a decimal point"),
        ("NUMBER", "nan", "cannot read 'nan'"),
        ("N", "1,5", "cannot read '1,5'. Give a whole number"),
        ("COUNT|all", "1,5", "give a number above 0, or 'all'"),
        ("COUNT|all", "0", "give a number above 0, or 'all'"),
        ("TEXT", "", "the value is empty"),
    ],
)
def test_no_option_takes_a_value_that_it_would_misread(tare, options, kind, value, message):
    chosen = [(command, name) for command, name, shown in options if shown == kind and name != "--output"]
    assert len(chosen) >= 3
    for command, name in chosen:
        assert f"tare: {name}: {message}" in tare(*COMMANDS[command].split(), name, value, code=2).stderr


def test_numbers_are_decimal_in_any_usual_spelling(tare, tmp_path):
    tare("quantize", *EXAMPLE, "--fast", "--int8-share", ".5", "--min-sqnr", "+1e1", "-o", "q.onnx", cwd=tmp_path)
    for given, count in (("010", 10), ("all", 16)):
        tare("compare", "q.onnx", *EXAMPLE[1:], "--samples", given, "--json", "c.json", cwd=tmp_path)
        assert json.loads((tmp_path / "c.json").read_text())["samples"] == count
    done = tare("extract", *EXAMPLE, "--around", "conv2", "--sample", "010", "-o", "part.onnx", cwd=tmp_path)
    assert "10.png" in done.stdout and "not counted" not in done.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "a command is missing. Choose from quantize, calibrate"),
        ("quantise m.onnx", "'quantise' is no command. Choose from quantize, calibrate"),
        ("table list t", "'list' is no command. Choose from show, diff, merge, convert.\nSee tare table --help."),
        ("table show", "tables is required\nSee tare table show --help."),
    ],
)
def test_a_wrong_command_is_named(tare, line, message):
    assert message in tare(*line.split(), code=2).stderr


def test_the_manual_mentions_every_option(options):
    manual = " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert {name for _, name, _ in options} - set(re.findall(r"--[\w-]+", manual)) <= {"--help", "--output"}
