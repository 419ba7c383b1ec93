"""Fixtures for the tests that drive the `tare` command as a user would."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
SANITIZED = os.environ.get("TARE_SANITIZED")  # the build folder, under `make sanitize`
TARE = ROOT / (SANITIZED or "build") / "tare"


def run_tare(*arguments, code=0, **options):
    """Run the command, require the exit code, and return the finished process."""
    done = subprocess.run([TARE, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def capped():
    """As `preexec_fn`: too little time and memory for a huge input, whose refusal must come before the work."""
    if not SANITIZED:
        resource.setrlimit(resource.RLIMIT_CPU, (3, 3))
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))


@pytest.fixture(scope="session")
def tare():
    return run_tare


@pytest.fixture(scope="session")
def shared():
    """The folder of real models and the independent judge, whose modules become importable."""
    if not SHARED.is_dir():
        pytest.skip("../shared, with the corpus, the cases and the yardstick, is not here")
    sys.dont_write_bytecode = True
    sys.path.append(str(SHARED / "yardstick"))
    return SHARED


@pytest.fixture(scope="session")
def cases(shared, tmp_path_factory):
    """A folder with NAME/model.onnx and NAME/data for each tiny awkward model."""
    folder = tmp_path_factory.mktemp("cases")
    subprocess.run([sys.executable, "-B", shared / "cases/make_cases.py", folder], check=True, capture_output=True)
    return folder


@pytest.fixture(scope="session")
def corpus_samples(shared, tmp_path_factory):
    """Gives the folder of calibration samples for a corpus model's name."""
    import corpus

    root = tmp_path_factory.mktemp("samples")

    def folder(name):
        if not (root / name).exists():
            corpus.entries()[name].write_calibration(root / name)
        return root / name

    return folder


@pytest.fixture(scope="session")
def foreign(tmp_path_factory):
    """A small network in float, and as ONNX Runtime quantizes it: to uint8, and to symmetric int8."""
    from foreign_models import write_foreign_models

    return write_foreign_models(tmp_path_factory.mktemp("foreign"))


@pytest.fixture
def check(tmp_path):
    """Checks a model or a path, and returns the JSON report. The exit code must agree with it."""

    def run(subject, *options):
        if isinstance(subject, onnx.ModelProto):
            onnx.save(subject, tmp_path / "model.onnx")
            subject = tmp_path / "model.onnx"
        done = subprocess.run([TARE, "check", subject, "--json", *options], capture_output=True)
        assert done.returncode in (0, 1), done.stderr
        report = json.loads(done.stdout)
        assert done.returncode == (0 if report["passed"] else 1)
        return report

    return run
