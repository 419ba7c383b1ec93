"""Python's spellings of what every job takes: the model, choices by name, and the shared options."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from enum import Enum
from pathlib import Path
from typing import Literal, Protocol, TypedDict, TypeVar

import numpy as np

from . import _tare
from ._progress import ProgressLine, in_notebook
from ._samples import Data, open_data


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


FilePath = str | os.PathLike[str]
Model = FilePath | bytes | ModelProto
Target = Literal["tensorrt", "tensorrt-8", "onnxruntime"]
Method = Literal["auto", "minmax", "percentile", "entropy", "mse"]
Kind = Literal["image", "classes", "detections", "other"]
Choice = TypeVar("Choice", bound=Enum)


class Options(TypedDict, total=False):
    """Keywords for all functions that take data. They mean what the command's options of the same names do."""

    # For image files
    preset: Literal["imagenet", "yolo"]
    size: int | tuple[int, int]  # width and height
    resize: Literal["stretch", "crop", "letterbox"]
    channels: Literal["rgb", "bgr"]
    scale: float
    mean: float | Sequence[float]
    std: float | Sequence[float]
    # For running
    threads: int
    ops_libraries: Sequence[FilePath]
    runtime: FilePath
    provider: str
    progress: bool | Callable[[str, int, int], None]  # default: shown in a terminal or a notebook


def choose(kind: type[Choice], word: str) -> Choice:
    choices = {name.replace("_", "-"): value for name, value in kind.__members__.items()}
    if word not in choices:
        raise _tare.Error(f"{word!r} is no {kind.__name__}. Choose from {', '.join(choices)}.")
    return choices[word]


def patterns(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def output_kinds(given: Kind | Mapping[str, Kind] | None) -> dict[str, _tare.OutputKind]:
    kinds = {"": given} if isinstance(given, str) else given or {}
    return {name: choose(_tare.OutputKind, kind) for name, kind in kinds.items()}


def sample_limit(given: int | Literal["all"] | None) -> int | None:
    if given is None or (given != "all" and given > 0):
        return given
    if given != "all":
        raise _tare.Error(f"samples={given} leaves no data. Give a positive number, or 'all'.")
    return 0


def budget(
    min_sqnr: float | None,
    min_psnr: float | None,
    min_agreement: float | None,
    metric: Callable[[Path], float] | None,
    max_drop: float | None,
) -> _tare.Budget:
    result = _tare.Budget()
    result.min_sqnr_db, result.min_psnr_db, result.min_agreement = min_sqnr, min_psnr, min_agreement
    if metric is not None and max_drop is not None:
        result.metric, result.max_drop = lambda path: float(metric(Path(path))), max_drop
    elif metric is not None or max_drop is not None:
        raise TypeError("metric and max_drop go together")
    return result


def model_source(model: Model, name: str = "model.onnx") -> _tare.ModelSource:
    if isinstance(model, str | os.PathLike):
        return _tare.ModelSource(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return _tare.ModelSource(name, bytes(model))
    if not hasattr(model, "SerializeToString"):
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
    return _tare.ModelSource(name, model.SerializeToString())


def set_images(images: _tare.ImageOptions, options: Options) -> None:
    if "preset" in options:
        images.preset = choose(_tare.Preset, options["preset"])
    if "resize" in options:
        images.resize = choose(_tare.Resize, options["resize"])
    if "channels" in options:
        images.channels = choose(_tare.ChannelOrder, options["channels"])
    if "size" in options:
        images.size = _tare.ImageSize(*np.broadcast_to(options["size"], 2).tolist())
    images.scale = options.get("scale")
    images.mean = np.ravel(options.get("mean", [])).tolist()
    images.std = np.ravel(options.get("std", [])).tolist()


@contextmanager
def open_job(model: _tare.ModelSource, data: Data, options: Options) -> Iterator[tuple[_tare.Data, _tare.Runtime]]:
    """The data and the runtime for one call. Afterwards the spool is gone and the progress line erased."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    with ExitStack() as stack:
        progress = options.get("progress", (sys.stderr and sys.stderr.isatty()) or in_notebook())
        if not callable(progress):
            # Also when it shows nothing: calling into Python is what lets Ctrl-C through.
            progress = stack.enter_context(ProgressLine(shown=bool(progress)))
        runtime = _tare.Runtime()
        runtime.progress = progress
        runtime.threads = options.get("threads", 0)
        runtime.ops_libraries = options.get("ops_libraries", [])
        runtime.library = options.get("runtime", "")
        runtime.provider = options.get("provider", "cpu")
        samples = open_data(data, model, progress, stack)
        set_images(samples.images, options)
        yield samples, runtime
