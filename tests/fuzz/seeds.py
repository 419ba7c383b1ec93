"""Writes valid arrays of each form into a folder, for the fuzzer to start from."""

import sys
from pathlib import Path

import numpy as np

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
stack = np.arange(24).reshape(2, 3, 4)
for number, values in enumerate([stack.astype("f4"), np.asfortranarray(stack.astype(">i2")), np.float64(1), stack[:0]]):
    np.save(folder / f"{number}.npy", values)
    np.savez(folder / f"{number}.npz", x=values, y=values)
    np.savez_compressed(folder / f"{number}-compressed.npz", x=values)
