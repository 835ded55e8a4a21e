"""Ports for servers that start some time after their config is written."""

import itertools
import os
import socket

from vitag_tools.lab.private_broker import LOOPBACK

BLOCK = 1000
# The kernel hands out ports from 32768 up, to any process. Below that, each of pytest's workers has its own block.
FIRST = 20_000 + BLOCK * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 12)
_ports = itertools.cycle(range(FIRST, FIRST + BLOCK))


def free_port():
    for port in itertools.islice(_ports, BLOCK):
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
        return port
    raise OSError(f"all {BLOCK} ports from {FIRST} are taken")
