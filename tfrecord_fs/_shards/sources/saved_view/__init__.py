"""A view as one file that names its records. docs/selections.md has the format."""
