"""The attention operator: contract, axes and groups, inputs, oracle and bounds."""
