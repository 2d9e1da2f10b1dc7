import numpy as np
import pytest

from tests.filters.checked import CheckedBackend


def pytest_configure(config):
    config.addinivalue_line("markers", "rare_form: left out on software Vulkan, which is slow to compile each kernel")


def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        return item.get_closest_marker("rare_form") and item.callspec.params["backend"] == ("vulkan", "cpu")

    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def _checked():
    return CheckedBackend()


@pytest.fixture
def checked(_checked):
    """A CPU that raises if a kernel touches a byte outside a buffer or its window. Tests may lower its limit."""
    _checked.largest_binding, _checked.windowed = 2**62, set()
    return _checked
