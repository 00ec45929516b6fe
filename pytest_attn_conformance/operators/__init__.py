"""One folder for each operator: its axes, inputs, oracle, bounds and misreadings."""
