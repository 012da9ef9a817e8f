"""The verified records of a source's files, streamed or fetched by number."""
