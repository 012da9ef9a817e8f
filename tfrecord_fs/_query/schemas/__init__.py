"""The types of a table: the options that shape it, nested columns, and stored schemas."""
