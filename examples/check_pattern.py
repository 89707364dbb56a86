import importlib
import sys

from lowerdeck import testing

pattern = importlib.import_module(sys.argv[1]).SliceFirst()
testing.assert_equivalent(pattern, "head.onnx")
testing.check_rewrite(pattern, testing.graphs(ops=["nn.matmul", "nn.slice"]))
print("no result changed")
