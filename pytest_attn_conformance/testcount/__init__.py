"""The audit of test counts, thinning and `grouped`. They need only pytest and the planner."""
