"""Imports the named modules in order, then uses Tare and each of them in turn. Run by test_packages.py."""

import importlib
import sys
from pathlib import Path

path, images, *order = sys.argv[1:]
modules = {name: importlib.import_module(name) for name in order}
tare, onnx, onnxruntime, cv2, torch = (modules[name] for name in ("tare", "onnx", "onnxruntime", "cv2", "torch"))

pixels = [torch.from_numpy(cv2.imread(str(file))[:64, :64]) for file in sorted(Path(images).glob("*.png"))]
inputs = torch.stack(pixels).flip(3).permute(0, 3, 1, 2) / 255
feed = {"image": inputs[:1].numpy()}
before = onnxruntime.InferenceSession(path).run(None, feed)[0]

tare.quantize(onnx.load(path), images).save("out.onnx")
labelled = torch.utils.data.TensorDataset(inputs, torch.arange(len(inputs)))
options = {"target": "onnxruntime", "precision": "int8", "fast": True}
tare.quantize(path, inputs.numpy(), **options).save("array.onnx")
for data in labelled, torch.utils.data.DataLoader(labelled, 5, num_workers=1), inputs.clone().requires_grad_():
    tare.quantize(path, data, **options).save("torch.onnx")
    assert Path("torch.onnx").read_bytes() == Path("array.onnx").read_bytes()
assert tare.quantize(path, inputs.bfloat16(), **options).outputs[0].psnr_db > 25
try:
    tare.check(b"junk")
    sys.exit("no error came through")
except tare.Error:
    pass

onnx.checker.check_model("torch.onnx", full_check=True)
after = onnxruntime.InferenceSession("torch.onnx").run(None, feed)[0]
assert cv2.PSNR(before.ravel(), after.ravel(), 1) > 25
assert torch.nn.Conv2d(3, 4, 3)(inputs).isfinite().all()
