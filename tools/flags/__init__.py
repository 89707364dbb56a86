"""The flags that the commands share, and the way from them to a compiled model."""
