"""The stores that call the methods of any other fsspec filesystem."""
