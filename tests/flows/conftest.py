import pytest


@pytest.fixture(scope="package", autouse=True)
def prefect_home(tmp_path_factory):
    """One database for all the servers that these tests start, and never the developer's own."""
    home = tmp_path_factory.mktemp("prefect")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_HOME", str(home))
        patch.delenv("PREFECT_API_URL", raising=False)
        yield home
