"""Records on their way out: one file, the public writers, and sets of shards."""
