"""The paged attention operator. It reads the cache, and leaves the rest to attention's oracle."""
