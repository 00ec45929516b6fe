"""Run a user's step in another process, so that it cannot change anything in theirs."""
