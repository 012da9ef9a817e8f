"""Presents records as tables and galleries, for the notebook and for the viewer's page."""
