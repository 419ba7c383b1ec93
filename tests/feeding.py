"""Shows what a model is fed, through the input values that `tare extract` writes."""

import re

import numpy as np
import onnx.parser
from conftest import capped


class Feeder:
    """Works in one folder. `inputs` is a model's inputs in ONNX's text format, such as "float[1,3,H,W] x"."""

    def __init__(self, tare, folder):
        self.tare, self.folder = tare, folder

    def run(self, inputs, options, **settings):
        ports = re.findall(r"(\S+) (\w+)(?:, |$)", inputs)
        outputs = ", ".join(f"{kind} {name}_out" for kind, name in ports)
        body = " ".join(f"{name}_out = Identity({name})" for _, name in ports)
        text = f'<ir_version: 10, opset_import: ["" : 19]> g ({inputs}) => ({outputs}) {{ {body} }}'
        onnx.save(onnx.parser.parse_model(text), self.folder / "model.onnx")
        options = options.split() if isinstance(options, str) else options
        command = ("extract", "model.onnx", "--around", "Identity", "-o", "part.onnx", *options)
        return self.tare(*command, cwd=self.folder, **settings)

    def all(self, inputs, options):
        assert self.run(inputs, options).stderr == ""
        with np.load(self.folder / "part.inputs.npz") as values:
            return dict(values)

    def x(self, inputs, options):
        return self.all(inputs, options)["x"]

    def error(self, inputs, options):
        return self.run(inputs, options, code=2, preexec_fn=capped).stderr
