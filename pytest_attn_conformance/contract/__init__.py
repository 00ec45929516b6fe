"""What operators and executors are made of. No framework is imported here."""
