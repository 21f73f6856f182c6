import pytest

from support import open_cluster


@pytest.fixture(scope="package")
def cluster():
    """Two workers that someone else started."""
    with open_cluster(2) as cluster:
        yield cluster
