"""How many faults the suites catch, and how far correct code stays from the bounds."""
