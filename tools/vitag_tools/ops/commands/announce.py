"""Send an operator's message to the phones in a zone, or cancel one."""

from __future__ import annotations

import secrets
from typing import Annotated

import msgspec
import typer

from vitag_edge.protocol import Announcement, Receipt
from vitag_engines.errors import UserError
from vitag_tools.ops.connection import Target, ask, check_id, with_target
from vitag_tools.ops.subscriber import printable


@with_target
def command(
    target: Target,
    zone: Annotated[str | None, typer.Argument(help="A zone of the pole's site.")] = None,
    text: Annotated[str | None, typer.Argument(help="What the phones show.")] = None,
    severity: Annotated[str, typer.Option(help="minor, moderate, severe or extreme.")] = "severe",
    seconds: Annotated[float, typer.Option(help="How long it holds. Phones that come meanwhile get it too.")] = 300.0,
    name: Annotated[str | None, typer.Option("--id", help="A name to cancel it by. Random unless given.")] = None,
    cancel: Annotated[str | None, typer.Option(metavar="ID", help="End an announcement, and tell its phones.")] = None,
) -> None:
    fields: dict[str, object]
    if cancel and not zone:
        fields = {"id": check_id("--cancel", cancel), "cancel": True}
    elif zone and text and not cancel:
        name = check_id("--id", name or secrets.token_hex(3))
        fields = {"id": name, "zone": zone, "text": text, "severity": severity, "duration_s": seconds}
    else:
        raise UserError("give either ZONE and TEXT, or --cancel ID.")
    try:
        announcement = msgspec.convert(fields, Announcement)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).replace("$.duration_s", "$.seconds").partition(" - at `$.")
        raise UserError(f"{key.rstrip('`')}: {problem}. See `vitag announce --help`.") from error

    receipt = ask(target, "announce", announcement, "answer/announce", Receipt, lambda r: r.id == announcement.id)
    if not receipt.accepted:
        raise UserError(printable(f"pole {target.pole} refused it: {receipt.detail}"))
    print(printable(f"Pole {target.pole}, announcement {receipt.id}: {receipt.detail}"))
    if not cancel:
        print(f"To end it early, give --cancel {receipt.id}")
