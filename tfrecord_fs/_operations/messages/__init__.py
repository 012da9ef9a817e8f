"""The public functions for protobuf messages other than Examples."""
