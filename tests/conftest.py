import pytest
from hypothesis import HealthCheck, settings

from shotmill.decoding.cards import visible_gpus
from support import open_cluster

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    if not visible_gpus():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture(scope="session", autouse=True)
def prefect_home(tmp_path_factory):
    """One database for all the servers that the tests start, and never the developer's own."""
    home = tmp_path_factory.mktemp("prefect")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_HOME", str(home))
        patch.delenv("PREFECT_API_URL", raising=False)
        yield home


@pytest.fixture(scope="module")
def cluster():
    """Two workers that someone else started."""
    with open_cluster(2) as cluster:
        yield cluster
