import pytest


def slow(*values):
    """One case of a sweep, which is left to `make test-all`."""
    return pytest.param(*values, marks=pytest.mark.slow)
