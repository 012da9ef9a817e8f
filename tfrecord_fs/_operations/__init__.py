"""The public functions that read, write, index, convert, summarise and compare."""
