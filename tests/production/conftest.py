import pytest
from s3_store import running_store


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with running_store(tmp_path_factory.mktemp("s3")) as store:
        yield store


@pytest.fixture
def bucket(s3):
    """A new, empty bucket. Give `bucket.env` to every server that reads `bucket.url()`."""
    return s3.new_bucket()
