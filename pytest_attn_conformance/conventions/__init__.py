"""One file for each family of signatures.

Its `adapt(function)` gives a declared function that follows an operator's contract.
"""
