"""The LSTM operator: contract, axes and groups, inputs, oracle and bounds."""
