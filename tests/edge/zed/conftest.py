import pytest

from support.stand_ins import StandIn


@pytest.fixture
def zed(tmp_path, monkeypatch):
    """The stand-in ZED, for child processes. It sees one person."""
    person = {"id": 3, "box": [600, 200, 680, 440], "depth_m": 6.25}
    return StandIn("zed", tmp_path, people=[person]).install(monkeypatch)
