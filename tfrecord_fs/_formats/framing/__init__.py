"""Records in and out of buffers. Nothing here does I/O."""
