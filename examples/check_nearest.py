import nearest  # noqa: F401  it registers the op
from lowerdeck import testing

MODEL = """
func.func @main(%points: !nn.tensor<{n}x3xf32>, %cloud: !nn.tensor<{m}x3xf32>) -> !nn.tensor<{n}xf32> {
  %y = points.nearest %points, %cloud : tensor<{n}xf32>
  func.return %y : !nn.tensor<{n}xf32>
}
"""
testing.assert_equivalent("loops", MODEL.encode())
testing.check_pipeline(MODEL.encode(), "cpu")
print("the kernel agrees with evaluate")
