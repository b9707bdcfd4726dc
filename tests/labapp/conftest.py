import pytest


@pytest.fixture(scope="session", autouse=True)
def own_locks(tmp_path_factory):
    """Tests that run side by side open the same stand-ins for real instruments."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LABAPP_LOCKS", str(tmp_path_factory.mktemp("locks")))
        yield
