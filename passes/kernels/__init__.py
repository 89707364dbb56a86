"""What the schedules of all targets share: vectorising a body, packing weights, and expanding functions."""
