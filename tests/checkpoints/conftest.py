import pytest

from tests.serving import serve_the_hub, serving


@pytest.fixture
def server(monkeypatch, tmp_path):
    with serving(monkeypatch, tmp_path) as server:
        serve_the_hub(server, monkeypatch, tmp_path)
        yield server
