"""Names, ranges and atomic uploads. The only package that speaks to fsspec."""
