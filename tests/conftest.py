from contextlib import ExitStack

import pytest

from support.broker import Spy
from support.daemon import Pole
from support.proxy import Proxy
from support.street import Street
from vitag_tools.lab.private_broker import PrivateBroker


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def broker(tmp_path):
    """A real Mosquitto that lets anyone do anything."""
    with PrivateBroker(tmp_path) as running:
        yield running


@pytest.fixture
def spy(broker):
    with Spy(broker.port) as running:
        yield running


@pytest.fixture
def proxy(broker):
    with Proxy(broker.port) as running:
        yield running


@pytest.fixture
def start_pole(tmp_path, cleanup):
    """Start `vitag run` against a port, with any tables of the config changed, and wait until it is ready."""

    def start(port, *, wait=True, **options):
        pole = cleanup.enter_context(Pole(tmp_path, port, **options))
        if wait:
            pole.wait_until_ready()
        return pole

    return start


@pytest.fixture
def start_street(cleanup):
    """Start playing people and their phones into a broker."""
    return lambda port, **options: cleanup.enter_context(Street(port, **options))
