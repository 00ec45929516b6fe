"""One file for each family of signatures. Its `form(callee)` says how to call one of them.

These files are pasted into scripts, so they import only `_form`, `_rows` and exceptions.
"""
