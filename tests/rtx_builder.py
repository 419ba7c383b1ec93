"""TensorRT-RTX's parser and builder behind the few options of its tensorrt_rtx program that `tare build` uses.

The Python package has no such program. It builds without a GPU, but cannot run or inspect the engine.
"""

import argparse
import sys
from pathlib import Path

import tensorrt_rtx as trt

LOGGER = trt.Logger(trt.Logger.WARNING)


def parse(path):
    """The builder, the network (None if refused), and the parser, which owns the weights."""
    builder = trt.Builder(LOGGER)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, LOGGER)
    return builder, network if parser.parse_from_file(str(path)) else None, parser


def build(path, ranges):
    """The engine, or None. `ranges` gives min, opt and max shapes by input name."""
    builder, network, _parser = parse(path)
    if network is None:
        return None
    config = builder.create_builder_config()
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    profile = builder.create_optimization_profile()
    for name, shapes in ranges.items():
        profile.set_shape(name, *shapes)
    if ranges:
        config.add_optimization_profile(profile)
    return builder.build_serialized_network(network, config)


def ranges_of(options):
    """From the values of --minShapes, --optShapes and --maxShapes."""
    ranges = {}
    for shapes in options:
        for entry in filter(None, shapes.split(",")):
            name, _, shape = entry.rpartition(":")
            ranges.setdefault(name.strip("'"), []).append([int(size) for size in shape.split("x")])
    return ranges


def main():
    options = argparse.ArgumentParser()
    for name in ("onnx", "saveEngine", "minShapes", "optShapes", "maxShapes"):
        options.add_argument(f"--{name}", default="")
    options.add_argument("--skipInference", action="store_true", required=True)
    given = options.parse_args()
    engine = build(given.onnx, ranges_of([given.minShapes, given.optShapes, given.maxShapes]))
    if engine is None:
        sys.exit(1)
    Path(given.saveEngine).write_bytes(engine)


if __name__ == "__main__":
    main()
