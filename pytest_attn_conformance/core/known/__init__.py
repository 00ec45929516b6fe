"""Known failures: an entry, and the user's file of them."""
