"""A forest's peak memory on ten times the rows, over 100 steps at Higgs's shape.

python -m benchmarks.flat_peak
"""

import tempfile
from pathlib import Path

from benchmarks.shapes import SHAPES, prepare, train

_SCALES = 0.02, 0.2
#: So few steps would not reach the largest pack of forest-plus.
_MODELS = {"forest": {"max_steps": 100}, "forest-plus": {"max_steps": 100, "n_packs": 1}}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        names = [prepare(SHAPES["higgs"], scale, Path(folder)) for scale in _SCALES]
        for model, params in _MODELS.items():
            few, many = (train(Path(folder), x, model, params).peak_memory_mb for x in names)
            print(f"{model}: {few:.0f} and {many:.0f} MB, {many / few:.2f}x")
