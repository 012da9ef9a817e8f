"""Datasets whose items are cut from records: the steps of episodes, and rows of packed tokens."""
