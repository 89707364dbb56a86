"""Runs a folder of cases from their saved form: `python run_cases.py FOLDER [EVERY]`.

Each case is a folder with `model.*`, `case.json` (`atol`, `rtol`, and perhaps `resize`) and `data_*.npz`, whose keys
are `in:NAME` and `out:POSITION`.
"""

import json
import pickle
import sys
from pathlib import Path

import lowerdeck
import numpy as np


def check(folder):
    case, model = json.loads((folder / "case.json").read_text("utf-8")), None
    for file in sorted(folder.glob("data_*.npz")):
        data = np.load(file)
        inputs = {key.removeprefix("in:"): data[key] for key in data if key.startswith("in:")}
        if model is None or case.get("resize"):
            shapes = {name: x.shape for name, x in inputs.items()} if case.get("resize") else None
            model = pickle.loads(
                pickle.dumps(lowerdeck.compile(next(folder.glob("model.*")), shapes=shapes, threads=2))
            )
        outputs = model.run(inputs)
        assert len(outputs) == len(data) - len(inputs)
        for at, got in enumerate(outputs):
            want = data[f"out:{at}"]
            assert (got.dtype, got.shape) == (want.dtype, want.shape), f"output {at} is {got.dtype}{got.shape}"
            if want.dtype.kind in "iub" and case["atol"] < 1:
                np.testing.assert_array_equal(got, want)
            else:
                np.testing.assert_allclose(got.astype("d"), want.astype("d"), case["rtol"], case["atol"])


if __name__ == "__main__":
    folders = sorted(path.parent for path in Path(sys.argv[1]).glob("*/case.json"))[:: int([*sys.argv, 1][2])]
    passed = 0
    for folder in folders:
        try:
            check(folder)
            passed += 1
        except (AssertionError, lowerdeck.LowerdeckError) as error:
            print(f"{folder.name}: {' '.join(str(error).split()):.300}", flush=True)
    print(f"{passed} of {len(folders)} cases pass")
    sys.exit(not folders or passed < len(folders))
