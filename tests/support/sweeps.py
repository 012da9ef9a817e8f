"""Splits a long list of test parameters between the default run and the slow session."""

import pytest


def sweep(values, default):
    """The values as parameters. Those after the first `default` are marked slow."""
    marks = [[pytest.mark.slow] * (position >= default) for position in range(len(values))]
    return [pytest.param(value, marks=mark) for value, mark in zip(values, marks, strict=True)]
