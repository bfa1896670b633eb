import pytest
from mock_hub import Hub, Puller


@pytest.fixture
def hub(request):
    """It offers the `FILES` of the test's module, as its `MODEL` or else as acme/tiny."""
    with Hub() as hub:
        hub.commit = hub.publish(getattr(request.module, "MODEL", "acme/tiny"), request.module.FILES)
        yield hub


@pytest.fixture
def pull(hub, tmp_path):
    return Puller(hub, tmp_path)
