"""These tests run against a stand-in for NVIDIA's driver."""

import pytest

from kit.gpus import compile_stand_in_driver


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return compile_stand_in_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def faults(tmp_path):
    """A file in this folder brings on the driver's fault of that name."""
    folder = tmp_path / "faults"
    folder.mkdir()
    return folder


@pytest.fixture
def serve_on_gpus(serve, driver, faults):
    def start(*flags, probe="ready", **env):
        return serve(
            *flags, probe=probe, env={"LD_LIBRARY_PATH": str(driver), "STAND_IN_FAULTS": str(faults), **env}
        )

    return start
