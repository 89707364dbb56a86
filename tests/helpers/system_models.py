"""Models that ask much of the system: its mathematical functions, its threads and its heap."""

import math

import ml_dtypes
import numpy as np
import small_models as models

_UNARY = "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Atanh Exp Log Erf Sqrt Floor Ceil Round".split()  # noqa: SIM905


def mathematics():
    """The model, its inputs, and its outputs by numpy's or Python's functions."""
    x = np.linspace(0.05, 0.95, 19)
    numpys = {
        "Erf": np.vectorize(math.erf),
        **{name: getattr(np, f"arc{name[1:]}") for name in _UNARY if name[0] == "A"},
    }
    lines, wanted = [], {}
    for name, array in (("f", x.astype("f")), ("d", x)):
        for op in _UNARY:
            lines.append(f"{name}{op} = {op}({name})")
            wanted[f"{name}{op}"] = (numpys.get(op) or getattr(np, op.lower()))(array).astype(array.dtype)
        lines += [f"{name}Pow = Pow({name}, {name}Cos)", f"{name}Mod = Mod<fmod = 1>({name}Exp, {name}Cosh)"]
        wanted |= {f"{name}Pow": array ** np.cos(array), f"{name}Mod": np.fmod(np.exp(array), np.cosh(array))}
        for code, kind in ((10, np.float16), (16, ml_dtypes.bfloat16)):
            lines.append(f"{name}{code} = Cast<to = {code}>({name})")
            wanted[f"{name}{code}"] = array.astype(kind)
    lines += ["wide = Cast<to = 1>(h)", "zeros = Sub(i, i)"]
    half, whole = x.astype(np.float16), np.arange(19)
    wanted |= {"wide": half.astype("f"), "zeros": 0 * whole}
    inputs, outputs = "float[n] f, double[n] d, float16[n] h, int64[n] i", ", ".join(wanted)
    model = models.from_text(f"m ({inputs}) => ({outputs}) {{ {'  '.join(lines)} }}")
    return model, {"f": x.astype("f"), "d": x, "h": half, "i": whole}, list(wanted.values())


def layers():
    """The same for two products that threads share, of whole numbers so that they are exact."""
    rng = np.random.default_rng(0)
    x, w = rng.integers(-3, 4, (300, 128)).astype("f"), rng.integers(-3, 4, (128, 128)).astype("f")
    text = "m (float[n, 128] x) => (float[n, 128] y) { a = MatMul(x, w)  b = Relu(a)  y = MatMul(b, w) }"
    return models.from_text(text, w=w), {"x": x}, [np.maximum(x @ w, 0) @ w]


def assert_outputs(outputs, wanted):
    for at, (got, want) in enumerate(zip(outputs, wanted, strict=True)):
        assert got.dtype == want.dtype
        tolerance = 1e-12 if want.dtype == np.float64 else 1e-5
        np.testing.assert_allclose(got.astype("d"), want.astype("d"), rtol=tolerance, err_msg=f"output {at}")
