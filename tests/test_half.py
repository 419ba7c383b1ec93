"""`--precision fp16`, judged by the yardstick's own simulation of FP16."""

import statistics

import numpy as np
import onnx
import pytest


def test_every_awkward_case_keeps_40_db(tare, cases, tmp_path):
    from graph_facts import session
    from half import with_rounding

    for case in sorted(cases.iterdir()):
        tare("quantize", case / "model.onnx", "--data", case / "data", "--precision", "fp16", "-o", tmp_path / "h.onnx")
        half = onnx.load(tmp_path / "h.onnx")
        onnx.checker.check_model(half, full_check=True)
        simulated, original = session(with_rounding(half)), session(onnx.load(case / "model.onnx"))
        want, got = [], []
        for path in sorted((case / "data").iterdir()):
            feed = dict(np.load(path))
            widened = {name: x.astype("f") if x.dtype == np.float16 else x for name, x in feed.items()}
            want.append(original.run(None, feed)[0].ravel().astype("d"))
            got.append(simulated.run(None, widened)[0].ravel())
        error = np.mean((np.concatenate(want) - np.concatenate(got)) ** 2) / np.var(np.concatenate(want))
        assert 1e-10 < error < 1e-4, case.name


def test_tensorrt_builds_the_mixed_regions(tare, cases, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    from rtx_builder import build

    for name in ("grid_sample", "if_branches", "layernorm_overflow", "resize_range_cast"):
        words = (cases / name / "model.onnx", "--data", cases / name / "data", "-o", tmp_path / "h.onnx")
        for precision in ("fp16", "int8"):
            tare("quantize", *words, "--precision", precision, "--fast")
            assert build(tmp_path / "h.onnx", {}) is not None, (name, precision)


@pytest.mark.full
def test_every_corpus_model_keeps_40_db(tare, corpus_samples, tmp_path):
    from corpus import entries
    from judge import Judge

    scores = {}
    for name, entry in entries().items():
        tare("quantize", entry.model, "--data", corpus_samples(name), "--precision", "fp16", "-o", tmp_path / "h.onnx")
        scores[name] = Judge(entry).score(tmp_path / "h.onnx")
    assert min(score["sqnr_db"] for score in scores.values()) >= 40, scores
    assert statistics.median(score["fp16_share"] for score in scores.values()) >= 0.95
