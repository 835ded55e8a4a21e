"""Write a JSON Schema for each message of the protocol, generated from the daemon's own types."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from vitag_edge import protocol
from vitag_edge.site import Site

PAYLOADS = {
    "imu": protocol.ImuBatch,
    "imu-presence": protocol.Presence,
    "ftm": protocol.Range,
    "tracks": protocol.Frame,
    "announce": protocol.Announcement,
    "ask-why": protocol.WhyQuestion,
    "alert": protocol.Alert,
    "state": protocol.PhoneState,
    "matches": protocol.Matches,
    "status": protocol.Status,
    "heartbeat": protocol.Heartbeat,
    "site": Site,
    "answer-announce": protocol.Receipt,
    "answer-announcements": protocol.AnnouncementList,
    "answer-why": protocol.WhyAnswer,
}


def command(out: Annotated[Path, typer.Option(help="The folder to write to.")]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name, kind in PAYLOADS.items():
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(kind)}
        (out / f"{name}.json").write_bytes(msgspec.json.format(msgspec.json.encode(schema)) + b"\n")
