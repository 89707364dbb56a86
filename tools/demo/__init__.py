"""The model and the picture that `lowerdeck demo` uses."""
