"""Protobuf messages of any type, to and from Arrow arrays."""
