from pathlib import Path

import pandas as pd
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared_csv():
    """Read a file that is kept beside the checkout, or skip the test."""

    def read(name, folder="data"):
        path = SHARED / folder / f"{name}.csv"
        if not path.exists():
            pytest.skip(f"../shared/{folder}/{name}.csv is not on this machine")
        return pd.read_csv(path)

    return read
