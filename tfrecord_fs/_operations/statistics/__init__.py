"""The statistics of each feature of a source."""
