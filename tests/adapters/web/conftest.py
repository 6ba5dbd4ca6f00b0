import pytest

from tests.daemon import Server


@pytest.fixture(scope="package")
def server():
    """Default settings, but for a time limit so long that only a stop can end a loop within a test."""
    with Server("--time-limit", 120) as running:
        yield running


@pytest.fixture
def session(server):
    session = server.session()
    yield session
    server.request("DELETE", f"/api/sessions/{session}")


@pytest.fixture
def config(tmp_path):
    def write(text):
        (path := tmp_path / "config.yaml").write_text(text)
        return path

    return write
