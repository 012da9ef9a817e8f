"""Payloads to Arrow batches and back, with no I/O."""
