"""What the tests run on: servers, stores and sample files."""
