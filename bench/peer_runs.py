"""Runs one peer as its documentation advises. `side_by_side.py` starts this in that peer's environment.

    python bench/peer_runs.py RUN MODEL.onnx SAMPLES OUT.onnx

All but the FP16 converters get the model with its constants and batch norms folded, at opset 13 or later.
"""

import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from graph_facts import Sample, session
from peers import Reader, prepared

SEARCHED = 32  # samples on which a search scores its candidates
BUDGET_DB = 25


def load(paths: Iterable[Path]) -> list[Sample]:
    return [dict(np.load(path)) for path in paths]


def spread(samples: list[Path]) -> list[Path]:
    return samples[:: -(-len(samples) // SEARCHED)]


def nncf_run(model: Path, samples: list[Path], out: Path, transformer: bool = False, control: bool = False) -> None:
    import nncf

    graph, data = onnx.load(model), nncf.Dataset(samples, lambda path: dict(np.load(path)))
    options = {"preset": nncf.QuantizationPreset.MIXED, "subset_size": len(samples)}
    if transformer:  # which adds SmoothQuant
        options["model_type"] = nncf.ModelType.TRANSFORMER
    if not control:
        onnx.save(nncf.quantize(graph, data, **options), out)
        return
    reference = session(graph)
    items = [(feed, reference.run(None, feed)[0]) for feed in load(spread(samples))]

    def score(candidate: onnx.ModelProto, given: Iterable[tuple[Sample, Any]]) -> tuple[float, list[float]]:
        """One less the relative squared error, since the samples have no labels."""
        runner = session(candidate)
        each = [1 - float(np.square(runner.run(None, feed)[0] - want).mean() / want.var()) for feed, want in given]
        return float(np.mean(each)), each

    held, drop = nncf.Dataset(items, lambda item: item[0]), 10 ** (-BUDGET_DB / 10)
    onnx.save(nncf.quantize_with_accuracy_control(graph, data, held, score, max_drop=drop, **options), out)


def modelopt_run(method: str, model: Path, samples: list[Path], out: Path) -> None:
    from modelopt.onnx.quantization import quantize

    class Feeds(Reader):  # type: ignore[misc]
        def get_first(self) -> Sample:
            return load(samples[:1])[0]

        def rewind(self) -> None:
            self.set_range(0, len(samples))

    shapes = ",".join(f"{name}:{'x'.join(map(str, x.shape))}" for name, x in load(samples[:1])[0].items())
    quantize(
        str(model),
        calibration_data_reader=Feeds(samples),
        calibration_method=method,
        calibration_shapes=shapes,
        calibration_eps=["cpu"],
        output_path=str(out),
    )


def autocast_run(model: Path, samples: list[Path], out: Path) -> None:
    from modelopt.onnx.autocast import convert_to_mixed_precision

    folder = str(samples[0].parent)
    onnx.save(
        convert_to_mixed_precision(str(model), keep_io_types=True, calibration_data=folder, providers=["cpu"]), out
    )


def aimet_run(model: Path, samples: list[Path], out: Path, adaround: bool = False, mixed: bool = False) -> None:
    import aimet_onnx as aimet
    from aimet_onnx.lite_mp import flip_layers_to_higher_precision
    from aimet_onnx.utils import make_psnr_eval_fn

    types = {"param_type": aimet.int8, "activation_type": aimet.int8}
    simulation = aimet.QuantizationSimModel(onnx.load(model), **types, providers=["CPUExecutionProvider"])

    def calibrate() -> None:
        simulation.compute_encodings(dict(np.load(path)) for path in samples)

    calibrate()
    if adaround:
        aimet.apply_adaround(simulation, load(samples))
        calibrate()
    if mixed:  # a tenth of the layers
        score = make_psnr_eval_fn(session(onnx.load(model)), load(spread(samples)))
        ranks = aimet.analyze_per_layer_sensitivity(simulation, eval_fn=score)
        flip_layers_to_higher_precision(simulation, ranks, 10, override_precision=aimet.float16)
        calibrate()
    onnx.save(simulation.to_onnx_qdq(), out)


def quark_run(model: Path, samples: list[Path], out: Path, adaround: bool = False) -> None:
    from quark.onnx import (
        AdaRoundConfig,
        CalibMethod,
        Int8Spec,
        ModelQuantizer,
        QConfig,
        QLayerConfig,
        QuantGranularity,
    )

    weight = Int8Spec(calibration_method=CalibMethod.MinMax, quant_granularity=QuantGranularity.Channel)
    int8 = QLayerConfig(input_tensors=Int8Spec(), weight=weight)
    config = QConfig(global_config=int8, algo_config=[AdaRoundConfig()] if adaround else [])
    ModelQuantizer(config).quantize_model(str(model), str(out), Reader(samples))


def occ_run(model: Path, samples: list[Path], out: Path, search: bool = False) -> None:
    from onnxconverter_common import auto_convert_mixed_precision, float16

    if search:
        made = auto_convert_mixed_precision(
            onnx.load(model), load(samples[:1])[0], rtol=1e-2, atol=1e-3, keep_io_types=True
        )
    else:
        made = float16.convert_float_to_float16(onnx.load(model), keep_io_types=True)
    onnx.save(made, out)


RUNS: dict[str, Callable[[Path, list[Path], Path], None]] = {
    "nncf-cpu-transformer": partial(nncf_run, transformer=True),
    "nncf-cpu-control": partial(nncf_run, control=True),
    "modelopt-max": partial(modelopt_run, "max"),
    "modelopt-entropy": partial(modelopt_run, "entropy"),
    "modelopt-fp16": autocast_run,
    "aimet-int8": aimet_run,
    "aimet-adaround": partial(aimet_run, adaround=True),
    "aimet-sensitivity": partial(aimet_run, mixed=True),
    "quark-int8": quark_run,
    "quark-adaround": partial(quark_run, adaround=True),
    "occ-fp16": occ_run,
    "occ-fp16-search": partial(occ_run, search=True),
}

if __name__ == "__main__":
    run, source, folder, output = sys.argv[1], *map(Path, sys.argv[2:5])
    with tempfile.TemporaryDirectory() as scratch:
        RUNS[run](source if "fp16" in run else prepared(source, Path(scratch)), sorted(folder.glob("*.npz")), output)
