"""Each way to install Tare, tried outside the checkout with nothing of the environment on any path."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, run_tare

MODEL, IMAGES = ROOT / "examples/upscaler/upscaler.onnx", ROOT / "examples/upscaler/images"
PLAIN_PATH = os.pathsep.join(part for part in os.get_exec_path() if not Path(part).is_relative_to(sys.prefix))
PLAIN = {name: value for name, value in os.environ.items() if not name.startswith(("CONDA", "PYTHON", "LD_"))}
PLAIN["PATH"] = PLAIN_PATH
FROM_A_GENERATOR = """
import pathlib, sys, numpy, tare
samples = (numpy.load(file) for file in sorted(pathlib.Path(sys.argv[2]).glob("*.npz")))
tare.quantize(sys.argv[1], samples, fast=True, precision="int8", samples=8).save("out.onnx")
"""


def run(*command, cwd, env=PLAIN):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def package(kind, folder):
    run(sys.executable, ROOT / "tools/package.py", kind, ROOT / "build", folder, cwd=folder, env=os.environ)


def new_venv(folder, *requirements, python=None):
    """From a Python that is not conda's, where there is one of the right version."""
    python = python or shutil.which(f"python3.{sys.version_info.minor}", path=PLAIN_PATH) or sys.executable
    run(python, "-m", "venv", "--without-pip", folder / "venv", cwd=folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]
    run(*pip, "install", "--no-compile", *requirements, cwd=folder)
    return folder / "venv/bin"


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    path = tmp_path_factory.mktemp("expected") / "out.onnx"
    run_tare("quantize", MODEL, "--data", IMAGES, "-o", path)
    return path.read_bytes()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    package("wheel", folder)
    return next(folder.glob("onnx_tare-*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    return new_venv(tmp_path_factory.mktemp("installed"), wheel)


def test_the_wheel_needs_only_numpy(installed, expected, tmp_path):
    assert {info.name.split("-")[0] for info in installed.glob("../lib/*/*/*.dist-info")} == {"numpy", "onnx_tare"}
    run(installed / "tare", "quantize", MODEL, "--data", IMAGES, "-o", "out.onnx", cwd=tmp_path)
    assert (tmp_path / "out.onnx").read_bytes() == expected
    files = [*installed.glob("../lib/*/*/tare/**/*.so*"), *installed.glob("../lib/*/*/tare/bin/tare")]
    libraries = run("ldd", *files, cwd=tmp_path)
    assert "libtare-onnx" in libraries and "not found" not in libraries and sys.prefix + "/" not in libraries


def test_the_wheel_quantizes_a_real_model_from_a_generator(installed, shared, corpus_samples, tmp_path):
    model, samples = shared / "corpus/models/det_fastestdet.onnx", corpus_samples("det_fastestdet")
    run(installed / "python", "-c", FROM_A_GENERATOR, model, samples, cwd=tmp_path)
    options = ["--fast", "--precision=int8", "--samples=8"]
    run_tare("quantize", model, "--data", samples, "-o", tmp_path / "expected.onnx", *options)
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "expected.onnx").read_bytes()


@pytest.mark.full
def test_the_wheel_shares_a_process_with_its_neighbours(wheel, expected, tmp_path):
    neighbours = ["onnx", "onnxruntime", "opencv-python-headless", "torch"]
    python = new_venv(tmp_path, wheel, *neighbours) / "python"
    for order in "tare onnx onnxruntime cv2 torch", "torch cv2 onnxruntime onnx tare":
        run(python, ROOT / "tests/neighbours.py", MODEL, IMAGES, *order.split(), cwd=tmp_path)
        assert (tmp_path / "out.onnx").read_bytes() == expected


@pytest.mark.full
def test_the_archive_runs_from_any_folder(expected, tmp_path):
    package("archive", tmp_path)
    shutil.unpack_archive(next(tmp_path.glob("*.tar.gz")), tmp_path / "some place")
    (tmp_path / "link").symlink_to(next(tmp_path.glob("some place/*/bin/tare")))
    run(tmp_path / "link", "quantize", MODEL, "--data", IMAGES, "-o", "out.onnx", cwd=tmp_path, env={})
    assert (tmp_path / "out.onnx").read_bytes() == expected


@pytest.mark.full
def test_pip_builds_it_from_git(expected, tmp_path):
    scripts = new_venv(tmp_path, f"git+file://{ROOT}", python=sys.executable)
    run(scripts / "python", "-c", f"import tare; tare.quantize('{MODEL}', '{IMAGES}').save('out.onnx')", cwd=tmp_path)
    assert (tmp_path / "out.onnx").read_bytes() == expected
    run(scripts / "tare", "check", "out.onnx", cwd=tmp_path)


@pytest.mark.full
def test_the_cpp_example_builds_against_the_installed_library(expected, tmp_path):
    cmake, compiler = Path(sys.prefix, "bin/cmake"), next(Path(sys.prefix).glob("bin/*-conda-*-g++"))
    run(cmake, "--install", ROOT / "build", "--prefix", "prefix", cwd=tmp_path)
    options = [f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix", f"-DCMAKE_CXX_COMPILER={compiler}"]
    run(cmake, "-S", ROOT / "examples/cpp", "-B", "example", *options, cwd=tmp_path)
    run(cmake, "--build", "example", cwd=tmp_path)
    run("example/quantize_example", MODEL, IMAGES, "out.onnx", cwd=tmp_path)
    assert (tmp_path / "out.onnx").read_bytes() == expected
    headers = sorted(tmp_path.glob("prefix/include/tare/*.h"))
    included = run(compiler, "-std=c++20", "-M", "-Iprefix/include", "-x", "c++", *headers, cwd=tmp_path)
    assert not any(name in included for name in ("protobuf", "onnxruntime", "opencv", "/fmt/"))
