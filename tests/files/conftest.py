import pytest


@pytest.fixture
def write(tmp_path):
    """Save text or bytes under a name that says nothing of the format."""

    def write(contents, name="margins.dat"):
        path = tmp_path / name
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return path

    return write
