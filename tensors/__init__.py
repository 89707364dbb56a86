"""Element types, and the tensors at a model's boundary. Nothing here imports xDSL."""
