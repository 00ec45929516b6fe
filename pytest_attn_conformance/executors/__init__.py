"""One executor for each framework: it runs a function and reports what it observed."""
