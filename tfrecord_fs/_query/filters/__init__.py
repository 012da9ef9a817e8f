"""Conditions on rows, from tuples, Arrow expressions or SQL."""
