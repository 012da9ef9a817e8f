"""Reads files whose records all have the same size and no framing."""
