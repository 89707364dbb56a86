"""What every layer shares. Nothing here imports xDSL."""
