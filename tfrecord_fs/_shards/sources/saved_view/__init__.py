"""A view as one file that names its records. docs/index-format.md has the format."""
