"""`grouped`, on top of the planner."""
