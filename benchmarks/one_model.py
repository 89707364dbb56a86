"""`lowerdeck bench --json`, with OpenVINO as one more peer where it is installed. `run.py` calls this."""

import json
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from lowerdeck.tools.cli import make_parser
from lowerdeck.tools.cli.commands.bench import benchmark
from lowerdeck.tools.comparison.peers import Runner
from lowerdeck.tools.flags.opening import open_model


def openvino(path: str, inputs: dict[str, Any], threads: int) -> dict[str, Runner]:
    if not path.endswith(".onnx") or not find_spec("openvino"):
        return {}
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    try:
        request = import_module("openvino").Core().compile_model(path, "CPU", options).create_infer_request()
        request.infer(inputs)
    except RuntimeError:  # it cannot run this model
        return {}
    return {"openvino": lambda: request.infer(inputs)}


def main() -> None:
    flags = make_parser().parse_args(["bench", *sys.argv[1:]])
    opened = open_model(flags)
    print(json.dumps(benchmark(opened, flags, lambda inputs: openvino(sys.argv[1], inputs, opened.threads))))


if __name__ == "__main__":
    main()
