from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def reference_file(repository):
    """Find a file of outside reference data, or skip the test where it is absent."""

    def find(name):
        path = repository.parent / "shared" / "data" / name
        if not path.exists():
            pytest.skip(f"reference data {name} is not here")
        return path

    return find
