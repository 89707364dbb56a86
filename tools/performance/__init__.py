"""What a model costs: its FLOPs, its latency, and the time of each kernel."""
