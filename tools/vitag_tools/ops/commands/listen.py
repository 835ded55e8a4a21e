"""Print alerts as a phone would show them: once each, and never late."""

from __future__ import annotations

import sys
from typing import Annotated

import msgspec
import typer

from vitag_edge.protocol import Topic
from vitag_tools.ops.connection import Connection, Target, check_id, with_target
from vitag_tools.ops.subscriber import Heard, Subscriber, printable


@with_target
def command(
    target: Target,
    device: Annotated[str | None, typer.Argument(help="One phone. Without it, all that this login may read.")] = None,
    json: Annotated[bool, typer.Option("--json", help="One JSON line for each alert.")] = False,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after so many alerts.")] = None,
    seconds: Annotated[float | None, typer.Option(min=0.1, help="Stop after so long.")] = None,
) -> None:
    phones = check_id("DEVICE", device) if device else "+"
    filters = [str(Topic(target.pole or "+", kind, phones)) for kind in ("imu", "alert")]
    subscriber, shown = Subscriber(), 0
    with Connection(target.mqtt, *filters) as connection:
        print(f"Listening to {filters[1]}", file=sys.stderr)
        for message in connection.messages(seconds):
            heard = (
                None if message.retain else subscriber.hear(message.topic, bytes(message.payload), message.timestamp)
            )
            if heard is None:
                continue
            if heard.verdict in ("duplicate", "late"):
                if heard.verdict == "late" or heard.alert.data.rule != "announcement":  # which repeats on purpose
                    print(f"Dropped a {heard.verdict} alert for {heard.device}", file=sys.stderr)
                continue
            print(msgspec.json.encode(heard._asdict()).decode() if json else describe(heard), flush=True)
            if (shown := shown + 1) == count:
                return
    if count:
        sys.exit(f"vitag: {shown} of {count} alerts came in {seconds:g} s.")


def describe(heard: Heard) -> str:
    data = heard.alert.data
    notes = [f"rule {data.rule}", f"confidence {data.confidence:.2f}"]
    if data.cancels:
        notes.append(f"cancels {data.cancels}")
    if heard.verdict == "unchecked":
        notes.append("expiry left to the broker: no IMU stream shows this phone's clock")
    return printable(f"{heard.device}  {data.severity}  {data.text}  ({', '.join(notes)})")
