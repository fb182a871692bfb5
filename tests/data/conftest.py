import pytest

from tables import as_text


@pytest.fixture
def saved(write):
    """Saves a dictionary of columns as CSV."""
    pytest.importorskip("duckdb")
    return lambda table, name="table.csv": write(as_text(table), name)
