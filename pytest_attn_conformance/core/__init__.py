"""Declare, run, judge, excuse and explain, for any operator in any framework."""
