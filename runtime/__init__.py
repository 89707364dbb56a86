"""The compiled model. Nothing here imports xDSL or onnx."""
