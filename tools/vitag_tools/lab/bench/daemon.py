"""`vitag run` behind a real Mosquitto, with a hundred phones."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from pathlib import Path

import msgspec
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from vitag_edge.config import Camera, Config, Engine, Metrics, Mqtt
from vitag_edge.mqtt.waiting import wait_until
from vitag_edge.protocol import Topic
from vitag_edge.storage.recording import Recorded
from vitag_engines.errors import UserError
from vitag_tools.lab.bench.load import FRAMES_PER_S, IMU_HZ, POLE, SITE, full_load
from vitag_tools.lab.bench.table import Row
from vitag_tools.lab.private_broker import LOOPBACK, PrivateBroker, free_port, is_listening
from vitag_tools.ops.connection import Connection
from vitag_tools.replay.player import play

PEOPLE, PHONES = 64, 100
TARGET_MEGABYTES = 250


def measure(duration_s: float) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name, PrivateBroker(folder := Path(name)) as broker:
        config = Config(POLE, SITE, state_dir=name, mqtt=Mqtt(port=broker.port), metrics=Metrics(port=free_port()))
        config.camera, config.engine = Camera(source="mqtt"), Engine(backend="cpu")
        (path := folder / "pole.toml").write_bytes(msgspec.toml.encode(config))
        command = [sys.executable, "-m", "vitag_tools", "run", "--config", str(path)]
        with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as daemon:
            try:
                port = config.metrics.port
                if not wait_until(lambda: is_listening(port) and _scrape(port)["vitag_ready"] == 1, 60):
                    raise UserError(f"the daemon did not start: {' '.join(Path(log.name).read_text().split())[-300:]}")
                yield from _under_load(config, daemon.pid, full_load(PEOPLE, PHONES, duration_s), duration_s)
            finally:
                daemon.terminate()


def _under_load(config: Config, pid: int, messages: list[Recorded], duration_s: float) -> Iterator[Row]:
    port, sent_s = config.metrics.port, {}
    before = _scrape(port)
    with Connection(config.mqtt, str(Topic(POLE, "matches"))) as listener, Connection(config.mqtt) as sender:
        for message in play(messages, sender):
            if message.topic.endswith("/tracks"):
                sent_s[message.arrived_s] = time.monotonic()  # which is also the frame's own `t`
        answers = list(listener.messages(1))
    after = _scrape(port)
    delays_ms = [1000 * (each.timestamp - sent_s[msgspec.json.decode(each.payload)["t"]]) for each in answers]
    received, dropped, cpu_s = (
        after[name] - before[name]
        for name in ("vitag_messages_received_total", "vitag_messages_dropped_total", "process_cpu_seconds_total")
    )
    lost = round(len(messages) - received + dropped)
    megabytes = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6

    name = f"Daemon through Mosquitto, {PEOPLE} people, {PHONES} phones at {IMU_HZ} Hz"
    result = f"{len(answers) / duration_s:.1f} frames a second: {len(answers)} of {len(sent_s)}"
    yield Row(name, result, f"{FRAMES_PER_S} a second", len(answers) == len(sent_s))
    yield Row("… messages lost or dropped", f"{lost} of {len(messages)}", "none", lost == 0)
    yield Row("… peak memory", f"{megabytes:.0f} MB", f"under {TARGET_MEGABYTES} MB", megabytes < TARGET_MEGABYTES)
    median_ms, p99_ms = np.percentile(delays_ms or [np.nan], [50, 99])
    yield Row("… from sending a frame to hearing its matches", f"p99 {p99_ms:.0f} ms, median {median_ms:.0f} ms")
    yield Row("… processor", f"{cpu_s / duration_s:.0%} of one core")


def _scrape(port: int) -> dict[str, float]:
    """Each metric, summed over its labels."""
    connection = HTTPConnection(LOOPBACK, port, timeout=30)
    connection.request("GET", "/metrics")
    totals = {"vitag_messages_dropped_total": 0.0}
    for family in text_string_to_metric_families(connection.getresponse().read().decode()):
        for sample in family.samples:
            totals[sample.name] = totals.get(sample.name, 0) + sample.value
    connection.close()
    return totals
