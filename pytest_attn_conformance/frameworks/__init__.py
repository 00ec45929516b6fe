"""One folder for each framework: its executor, its transforms and its kernel check."""
