"""NVIDIA's own parser and builder, from TensorRT-RTX, as the judge of `tare check` and of Tare's outputs."""

import json
import shlex
import sys

import onnx
import pytest
from conftest import ROOT
from rule_cases import CASES, V11, conv, i8, model

pytest.importorskip("tensorrt_rtx", reason="TensorRT-RTX is for x86-64 only")
import rtx_builder  # noqa: E402

# What TensorRT-RTX cannot judge: it builds some invalid ONNX, has no plugins, and crashes on Attention without a GPU.
UNJUDGED = {"output-type", "qdq-opset", "input-rank", "plugin", "attention"}


def builds(path, ranges=None):
    return rtx_builder.build(path, ranges or {}) is not None


@pytest.fixture
def rtx_program(tmp_path):
    path = tmp_path / "tensorrt_rtx"
    path.write_text(f"#!{sys.executable}\n" + (ROOT / "tests/rtx_builder.py").read_text())
    path.chmod(0o755)
    return "--trtexec", path


@pytest.mark.parametrize(
    "case", [case for case in CASES if not case.options and case.code not in UNJUDGED], ids=lambda case: case.code
)
def test_check_passes_exactly_what_builds(check, tmp_path, case):
    assert check(case.bad, *V11)["passed"] == builds(tmp_path / "model.onnx")
    if case.fix:
        check(case.bad, "--fix", "-o", tmp_path / "fixed.onnx")
        assert builds(tmp_path / "fixed.onnx")


@pytest.mark.parametrize("name", ["default", "symmetric"])
def test_onnxruntime_outputs_build_only_once_mended(check, foreign, tmp_path, name):
    check(getattr(foreign, name), "--fix", "-o", tmp_path / "fixed.onnx")
    assert not builds(getattr(foreign, name)) and builds(tmp_path / "fixed.onnx")


def test_the_corpus_models_with_errors_are_really_refused(shared):
    models = shared / "corpus/models"
    assert not builds(models / "qdq_mobilenetv2_perchannel.onnx")
    assert not builds(models / "audio_silero_vad.onnx", {"input": [(1, 576)] * 3, "state": [(2, 1, 128)] * 3})


def test_build_makes_an_engine_for_a_dynamic_model(tare, rtx_program, tmp_path):
    onnx.save(model("(float[n,32] x) => (float[n,32] y)", "y = Add(x, b)"), tmp_path / "m.onnx")
    tare("build", tmp_path / "m.onnx", *rtx_program, "--min-shapes", "1x32", "--max-shapes", "8x32")
    assert (tmp_path / "m.engine").stat().st_size > 1000


def test_a_real_refusal_is_explained(tare, rtx_program, tmp_path):
    onnx.save(conv(z=i8(-20)), tmp_path / "m.onnx")
    assert "Use symmetric int8" in tare("build", tmp_path / "m.onnx", *rtx_program, "--no-check", code=1).stdout


@pytest.fixture
def quantized_builds(tare, tmp_path):
    """Quantizes, which fails on any error of `check`, and builds with the shapes of the printed command."""

    def run(source, data, *options):
        out, result = tmp_path / "out.onnx", tmp_path / "out.json"
        tare("quantize", source, "--data", data, "-o", out, "--json", result, *options)
        words = shlex.split(json.loads(result.read_text())["trtexec"])
        return builds(out, rtx_builder.ranges_of(word.partition("=")[2] for word in words if "Shapes=" in word))

    return run


@pytest.mark.parametrize(
    "options", ["--precision int8", "--precision int8 --fast", "--precision fp16", "--int8-share 0.5"]
)
def test_every_quantized_case_builds(quantized_builds, cases, options):
    refused = [
        case.name
        for case in sorted(cases.iterdir())
        if not quantized_builds(case / "model.onnx", case / "data", *options.split())
    ]
    # Unlike TensorRT, TensorRT-RTX has no NonZero, so it refuses this one's float model too.
    assert refused == ["empty_tensor"] and rtx_builder.parse(cases / "empty_tensor/model.onnx")[1] is None


@pytest.mark.parametrize(
    "options",
    [
        "--precision int8",
        *(pytest.param(words, marks=pytest.mark.full) for words in ("--precision fp16", "--int8-share 0.5")),
    ],
)
def test_every_quantized_corpus_model_builds(quantized_builds, corpus_samples, options):
    from corpus import entries

    for name, entry in entries().items():
        assert quantized_builds(entry.model, corpus_samples(name), "--samples", 8, *options.split()), name
