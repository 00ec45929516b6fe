"""pytest's side: loading a SPEC, nodes and items, selection, and the exit status."""
