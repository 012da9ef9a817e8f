"""Shows what is in a source: statistics of its features, and how it differs from another."""
