"""One adapter for each query or ETL engine."""
