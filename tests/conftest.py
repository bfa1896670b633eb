import pytest

pytest.register_assert_rewrite("kit")
pytest_plugins = ["kit.fixtures"]
