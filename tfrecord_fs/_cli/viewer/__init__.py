"""The server and the page of `tfrecord-fs view`."""
