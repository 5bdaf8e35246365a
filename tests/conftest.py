import pytest
from hypothesis import settings

pytest.register_assert_rewrite("helpers", "networks")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Works in an empty folder; write(name, text or bytes) makes a file there and returns its name."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write
