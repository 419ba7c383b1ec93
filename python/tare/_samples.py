"""Turns Python's many kinds of data into numbered samples, which the library reads often and in any order.

    data -> items -> one array for each input -> rows of a batch -> kept in place, or spooled

What is already in memory is used in place. Anything else is read once, into a temporary file: a generator cannot be
read again, and a loader may shuffle or augment anew each time.
"""

import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from . import _tare


class Reader(Protocol):
    """ONNX Runtime's CalibrationDataReader."""

    def get_next(self) -> Mapping[str, Any] | None: ...


class Indexed(Protocol):
    """A PyTorch Dataset."""

    def __getitem__(self, index: int, /) -> Any: ...


Data = str | os.PathLike[str] | Iterable[Any] | Indexed | Reader | None
Sample = dict[str, NDArray[Any]]


class Spool:
    """Samples in a file. It is read with pread, not mapped, so that memory stays flat and threads share no offset."""

    def __init__(self, stack: ExitStack) -> None:
        self.file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self.layouts: list[dict[str, tuple[int, tuple[int, ...], np.dtype[Any]]]] = []

    def append(self, sample: Sample) -> None:
        layout = {}
        try:
            for name, array in sample.items():
                layout[name] = self.file.tell(), array.shape, array.dtype
                self.file.write(array.tobytes())
            self.file.flush()
        except OSError as problem:
            raise _tare.Error(
                f"{tempfile.gettempdir()}: cannot hold the samples: {problem.strerror}. Give fewer, or set TMPDIR."
            ) from problem
        self.layouts.append(layout)

    def __len__(self) -> int:
        return len(self.layouts)

    def __getitem__(self, index: int) -> Sample:
        sample = {}
        for name, (offset, shape, dtype) in self.layouts[index].items():
            content = os.pread(self.file.fileno(), math.prod(shape) * dtype.itemsize, offset)
            sample[name] = np.frombuffer(content, dtype).reshape(shape)
        return sample


def is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__array__")


def to_numpy(value: Any, label: str) -> NDArray[Any]:
    if hasattr(value, "detach"):  # a PyTorch tensor may track gradients, lie on a GPU, or have a type that NumPy lacks
        value = value.detach().cpu()
        value = np.from_dlpack(value.float() if value.is_floating_point() and value.element_size() < 4 else value)
    elif not hasattr(value, "__array__") and is_array(value):
        value = np.from_dlpack(value)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise _tare.Error(f"{label}: is {type(value).__name__} of type {array.dtype}. Give an array of numbers.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def input_arrays(item: Any, names: list[str], label: str) -> Sample:
    """A dict serves the inputs by name, and a tuple by position. What is left over, such as a label, is not touched."""
    # A DataLoader turns tuples into lists, but a list of plain numbers is an array.
    is_tuple = isinstance(item, tuple) or (isinstance(item, list) and item and not np.isscalar(item[0]))
    values = list(item) if is_tuple else [item]
    given = values[0] if values and isinstance(values[0], Mapping) else dict(zip(names, values, strict=False))
    for name in names:
        if name not in given:
            raise _tare.Error(f"{label}: has nothing for the input {name!r}, only {list(given)}. Give all of {names}.")
    return {name: to_numpy(given[name], f"{label}, input {name!r}") for name in names}


def rows(arrays: Sample, inputs: list[_tare.Port], is_batch: bool) -> Iterator[Sample]:
    count = _tare.stacked_rows([array.shape for array in arrays.values()], inputs, is_batch)
    if count is None:
        yield arrays
    for row in range(count or 0):
        yield {name: array[row, ...] if array.ndim else array for name, array in arrays.items()}


def items(data: Any) -> Iterable[Any]:
    if hasattr(data, "get_next"):
        return iter(lambda: data.get_next() or None, None)
    if isinstance(data, Iterable):
        return data
    if hasattr(data, "__getitem__") and hasattr(data, "__len__"):
        return (data[index] for index in range(len(data)))
    raise TypeError(f"data is a path, an array, an iterable or a CalibrationDataReader, not {type(data).__name__}")


def file_sources(data: Any) -> list[_tare.DataSource]:
    given = data if isinstance(data, list | tuple) else [data]
    pairs = data.items() if isinstance(data, dict) else [("", value) for value in given]
    if not all(isinstance(value, str | os.PathLike) for _, value in pairs):
        return []
    return [_tare.DataSource(name, path) for name, path in pairs]


def open_data(
    data: Data, model: _tare.ModelSource, progress: Callable[[str, int, int], None], stack: ExitStack
) -> _tare.Data:
    result = _tare.Data()
    result.sources = sources = file_sources(data)
    if sources or data is None:
        return result
    inputs = _tare.model_inputs(model)
    names = [port.name for port in inputs]
    alone = is_array(data) or isinstance(data, Mapping)
    in_memory = alone or isinstance(data, list | tuple)
    samples: list[Sample] | Spool = [] if in_memory else Spool(stack)
    batched = alone or any(getattr(data, name, None) is not None for name in ("batch_size", "batch_sampler"))
    for number, item in enumerate([data] if alone else items(data)):
        for sample in rows(input_arrays(item, names, f"item {number} of the data"), inputs, batched):
            samples.append(sample)
        progress("reading the data", len(samples), 0)
    if len(samples) == 0:
        raise _tare.Error("the data has no samples. A generator or a reader can be used only once; make a new one.")
    result.set_samples(
        len(samples),
        lambda index: {name: np.require(array, None, ["C", "A"]) for name, array in samples[index].items()},
    )
    return result
