"""The public functions. Each fills in the library's options and calls it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from . import _tare
from ._arguments import (
    FilePath,
    Kind,
    Method,
    Model,
    Options,
    Target,
    budget,
    choose,
    model_source,
    open_job,
    output_kinds,
    patterns,
    sample_limit,
)
from ._progress import in_notebook
from ._samples import Data

if TYPE_CHECKING:
    from typing_extensions import Unpack


def quantize(
    model: Model,
    data: Data = None,
    *,
    target: Target = "tensorrt",
    precision: Literal["auto", "int8", "fp16"] = "auto",
    int8_share: float | None = None,
    min_sqnr: float | None = None,
    min_psnr: float | None = None,
    min_agreement: float | None = None,
    metric: Callable[[Path], float] | None = None,
    max_drop: float | None = None,
    method: Method = "auto",
    fast: bool = False,
    tune: bool = False,
    fp16_io: bool = False,
    samples: int | Literal["all"] | None = None,
    keep_float: str | Sequence[str] = (),
    output_kind: Kind | Mapping[str, Kind] | None = None,
    table: FilePath = "",
    statistics: FilePath = "",
    plan: FilePath = "",
    save_plan: FilePath = "",
    report: FilePath | bool | None = None,
    **options: Unpack[Options],
) -> _tare.QuantizeResult:
    """Make the fastest INT8/FP16 model that meets the accuracy budget. The result's `save` writes it.

    Args:
        model: A path, the bytes of an ONNX file, or an `onnx.ModelProto`.
        data: Real inputs: a path, an array, an iterable of arrays, tuples or dicts, or a `CalibrationDataReader`.
        target: The engine that will run the model.
        precision: "int8" for every layer that can be, or "fp16" for none.
        int8_share: Instead, the most accurate model with this share of multiply-adds in INT8.
        min_sqnr: A budget in dB. With no budget, each output gets the default for its kind.
        min_psnr: A budget in dB for images.
        min_agreement: A budget from 0 to 1 for classes and detections.
        metric: Your own score of the model in a file; higher is better. It is first given the float model.
        max_drop: How far `metric` may fall below the float model's score, in the same units.
        method: How ranges are chosen.
        fast: Skip the repairs.
        tune: For onnxruntime, time the layers on this machine.
        fp16_io: For tensorrt, make float inputs and outputs FP16.
        samples: The most to use.
        keep_float: Names, globs or operator types of nodes that must not be INT8.
        output_kind: What all outputs are, or each by name. Default: recognized.
        table: A calibration table to take the ranges from; `data` is then needed only to verify.
        statistics: From `calibrate`, to take the ranges from.
        plan: Decisions to apply, from an earlier `save_plan`.
        save_plan: Where to write the decisions.
        report: Where to write the HTML report; or True to keep it in the result, which is the default in a notebook.
    """
    source = model_source(model)
    job = _tare.QuantizeOptions()
    job.target, job.precision = choose(_tare.Target, target), choose(_tare.Precision, precision)
    job.budget = budget(min_sqnr, min_psnr, min_agreement, metric, max_drop)
    job.table, job.statistics = table, statistics
    job.int8_share, job.method, job.samples = int8_share, choose(_tare.Method, method), sample_limit(samples)
    job.fast, job.tune, job.fp16_io, job.plan, job.save_plan = fast, tune, fp16_io, plan, save_plan
    job.keep_float, job.output_kinds = patterns(keep_float), output_kinds(output_kind)
    job.report = report if isinstance(report, str | os.PathLike) else ""
    with open_job(source, data, options) as (job.data, job.runtime):
        return _tare.quantize(source, job, in_notebook() if report is None else report is True)


def calibrate(
    model: Model,
    data: Data,
    output: FilePath,
    *,
    tensorrt_version: str = "",
    min_sqnr: float | None = None,
    min_psnr: float | None = None,
    min_agreement: float | None = None,
    metric: Callable[[Path], float] | None = None,
    max_drop: float | None = None,
    method: Method = "auto",
    fast: bool = False,
    samples: int | Literal["all"] | None = None,
    shard: tuple[int, int] | None = None,
    keep_float: str | Sequence[str] = (),
    output_kind: Kind | Mapping[str, Kind] | None = None,
    **options: Unpack[Options],
) -> _tare.CalibrateResult:
    """Write calibration tables for TensorRT 8 to 10 and ONNX Runtime's TensorRT provider.

    Args:
        output: The folder for the tables.
        tensorrt_version: For the header of TensorRT's cache, such as "8.5.3". Default: the installed trtexec's.
        fast: Take every tensor's range from one pass, without a search.
        shard: (i, n) writes only the statistics of that part of the samples, for `convert_tables` to merge.

    The other arguments are those of `quantize`. `metric` is given Q/DQ models that do what the table would.
    """
    source = model_source(model)
    job = _tare.CalibrateOptions()
    job.output, job.tensorrt_version, job.fast = output, tensorrt_version, fast
    job.budget = budget(min_sqnr, min_psnr, min_agreement, metric, max_drop)
    job.method, job.samples = choose(_tare.Method, method), sample_limit(samples)
    job.shard = _tare.Shard(*shard) if shard else None
    job.keep_float, job.output_kinds = patterns(keep_float), output_kinds(output_kind)
    with open_job(source, data, options) as (job.data, job.runtime):
        return _tare.calibrate(source, job)


def compare(
    model: Model,
    other: Model | None = None,
    data: Data = None,
    *,
    table: FilePath = "",
    outputs: FilePath = "",
    samples: int | Literal["all"] = "all",
    output_kind: Kind | Mapping[str, Kind] | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    min_sqnr: float | None = None,
    report: FilePath = "",
    save_inputs: FilePath = "",
    **options: Unpack[Options],
) -> _tare.Comparison:
    """Find the layers that lost the accuracy. A notebook shows the result as the HTML report.

    Args:
        model: The float model. Alone, a Q/DQ or FP16 model, which is compared with its own float form.
        other: Any tool's quantized or FP16 version of it.
        data: Real inputs, as for `quantize`.
        table: Instead of `other`, a calibration table.
        outputs: Instead of `other`, outputs saved by Polygraphy or trtexec, or .npz files.
        samples: The most to use.
        output_kind: What all outputs are, or each by name. Default: recognized.
        atol: With `rtol`, how far any value may differ for the result to pass.
        rtol: As a share of the float value.
        min_sqnr: The least dB of any output for the result to pass.
        report: Where to write the report as one HTML file.
        save_inputs: Where to write the samples for Polygraphy's --load-inputs.
    """
    source = model_source(model)
    job = _tare.CompareOptions()
    job.other = None if other is None else model_source(other, "other.onnx")
    job.table, job.outputs, job.report, job.save_inputs = table, outputs, report, save_inputs
    job.samples, job.output_kinds = sample_limit(samples) or 0, output_kinds(output_kind)
    job.atol, job.rtol, job.min_sqnr_db, job.pictures = atol, rtol, min_sqnr, True
    with open_job(source, data, options) as (job.data, job.runtime):
        return _tare.compare(source, job)


def check(
    model: Model,
    *,
    target: Target = "tensorrt",
    tensorrt_version: str = "",
    dla: bool = False,
    log: FilePath = "",
    fix: FilePath = "",
    keep_float: str | Sequence[str] = (),
    reference: FilePath = "",
    data: Data = None,
    **options: Unpack[Options],
) -> _tare.CheckResult:
    """Say whether the target will take a model.

    Args:
        model: A path, the bytes of an ONNX file, or an `onnx.ModelProto`.
        target: The engine that will run it.
        tensorrt_version: Such as "8.5.3".
        dla: Also check the limits of the Deep Learning Accelerator.
        log: The log of a failed build, to explain.
        fix: Mend what can be mended, and write the model here.
        keep_float: With `fix`, take Q/DQ off nodes of these names, globs or types.
        reference: With `fix`, a model to compare with if the original cannot run.
        data: To verify the mends on. Default: noise.
    """
    source = model_source(model)
    job = _tare.CheckOptions()
    job.target, job.tensorrt_version, job.dla, job.log = choose(_tare.Target, target), tensorrt_version, dla, log
    job.fixed, job.keep_float, job.reference = fix, patterns(keep_float), reference
    with open_job(source, data, options) as (job.data, job.runtime):
        return _tare.check(source, job)


def read_table(path: FilePath, *, method: Method = "auto") -> _tare.Table:
    """Read a calibration table of any format, a folder from `calibrate`, or the scales of a Q/DQ model.

    `method` says how statistics become ranges.
    """
    job = _tare.TableOptions()
    job.method = choose(_tare.Method, method)
    return _tare.read_table(path, job)


def convert_tables(
    inputs: FilePath | Sequence[FilePath],
    output: FilePath,
    *,
    to: Literal["tensorrt", "flatbuffers", "text", "json"] | None = None,
    method: Method = "auto",
    tensorrt_version: str = "",
    float_model: FilePath = "",
) -> _tare.TableFiles:
    """Write a table in another format, or merge several.

    Args:
        inputs: Anything that `read_table` takes.
        output: The file to write.
        to: Its format. Default: the first input's.
        method: How statistics become ranges.
        tensorrt_version: For a TensorRT cache's header. Default: the installed trtexec's, else the input's.
        float_model: Where a Q/DQ model's float form goes. Default: beside the table.
    """
    job = _tare.TableOptions()
    job.format = choose(_tare.TableFormat, to) if to else None
    job.method, job.tensorrt_version, job.float_model = choose(_tare.Method, method), tensorrt_version, float_model
    return _tare.convert_tables([inputs] if isinstance(inputs, str | os.PathLike) else inputs, output, job)
