"""The public functions. Each fills in the library's options and calls it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from . import _tare
from ._arguments import FilePath, Model, Options, Target, choose, model_source, open_job, patterns
from ._samples import Data

if TYPE_CHECKING:
    from typing_extensions import Unpack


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


def read_table(path: FilePath) -> _tare.Table:
    """Read a calibration table of any format, a folder from `calibrate`, or the scales of a Q/DQ model."""
    return _tare.read_table(path, _tare.TableOptions())


def convert_tables(
    inputs: FilePath | Sequence[FilePath],
    output: FilePath,
    *,
    to: Literal["tensorrt", "flatbuffers", "text", "json"] | None = None,
    tensorrt_version: str = "",
    float_model: FilePath = "",
) -> _tare.TableFiles:
    """Write a table in another format, or merge several.

    Args:
        inputs: Anything that `read_table` takes.
        output: The file to write.
        to: Its format. Default: the first input's.
        tensorrt_version: For a TensorRT cache's header. Default: the installed trtexec's, else the input's.
        float_model: Where a Q/DQ model's float form goes. Default: beside the table.
    """
    job = _tare.TableOptions()
    job.format = choose(_tare.TableFormat, to) if to else None
    job.tensorrt_version, job.float_model = tensorrt_version, float_model
    return _tare.convert_tables([inputs] if isinstance(inputs, str | os.PathLike) else inputs, output, job)
