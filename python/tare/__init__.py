"""Make a float ONNX model INT8/FP16 for TensorRT or ONNX Runtime, within an accuracy budget."""

from ._api import calibrate, check, compare, convert_tables, quantize, read_table
from ._arguments import Options
from ._tare import (
    Bounds,
    CalibrateResult,
    CheckResult,
    Comparison,
    DataVerdict,
    Error,
    Fidelity,
    Finding,
    LayerChoice,
    LayerError,
    OutputError,
    OutputKind,
    QuantizeResult,
    RuntimeUnavailable,
    Severity,
    Table,
    TableDiff,
    TableFiles,
    diff_tables,
    version,
)

__version__ = version
Error.__module__ = RuntimeUnavailable.__module__ = __name__  # as tracebacks name them
__all__ = [
    "Bounds",
    "CalibrateResult",
    "CheckResult",
    "Comparison",
    "DataVerdict",
    "Error",
    "Fidelity",
    "Finding",
    "LayerChoice",
    "LayerError",
    "Options",
    "OutputError",
    "OutputKind",
    "QuantizeResult",
    "RuntimeUnavailable",
    "Severity",
    "Table",
    "TableDiff",
    "TableFiles",
    "calibrate",
    "check",
    "compare",
    "convert_tables",
    "diff_tables",
    "quantize",
    "read_table",
]
