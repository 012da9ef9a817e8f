"""The stores that make their own HTTP requests: S3, GCS and web servers."""
