"""What all the Python tests share."""

from contextlib import ExitStack

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a boot go to one worker. A fixture that shares one has module scope."""
    for item in items:
        fixtures = item._fixtureinfo.name2fixturedefs
        shared = sorted(name for name, found in fixtures.items() if found[-1].scope == "module")
        if shared:
            parameters = item.callspec.params if hasattr(item, "callspec") else {}
            values = [str(parameters[name]) for name in shared if name in parameters]
            item.add_marker(pytest.mark.xdist_group("-".join([item.path.stem, *shared, *values])))


@pytest.fixture
def keep():
    """Enters a context until the end of the test: `session = keep(harness.linux(...))`."""
    with ExitStack() as stack:
        yield stack.enter_context
