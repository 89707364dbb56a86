"""Writes version1.ldk. A released format never changes, so this is only a record of how that file was made."""

import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "helpers"))

import small_models  # noqa: E402
from commands import succeeding  # noqa: E402

TEXT = """m (float[n, 3] x, int64[1] at) => (float[n, 2] y, float[1, 2] row, int64[2, k] positive) {
    product = MatMul(x, w)
    y = Relu(product)
    [pick] row = Gather(y, at)
    positive = NonZero(y)
}"""

source = small_models.saved(small_models.from_text(TEXT, w=np.float32([[1, 2], [3, -4], [5, 6]])), HERE / "small.onnx")
succeeding("lowerdeck", "compile", source, "--cpu", "x86-64", "--threads", "2", "-o", HERE / "version1.ldk")
source.unlink()
