"""Encodes and decodes Examples and SequenceExamples in memory. Nothing here does I/O."""
