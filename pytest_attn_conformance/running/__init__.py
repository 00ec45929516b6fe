"""What every operator shares: loading, running, judging and diagnosing a case."""
