"""One case: have it run, judge it, reduce it, explain it. No framework is imported here."""
