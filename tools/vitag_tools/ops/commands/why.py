"""Explain why a phone was alerted just now, or why it was not."""

from __future__ import annotations

from typing import Annotated

import msgspec
import typer

from vitag_edge.protocol import WhyAnswer, WhyQuestion
from vitag_tools.ops.connection import Target, ask, check_id, with_target
from vitag_tools.ops.subscriber import printable


@with_target
def command(
    target: Target,
    device: Annotated[str, typer.Argument(help="The phone's id.")],
    json: Annotated[bool, typer.Option("--json", help="Print the pole's answer as it came.")] = False,
) -> None:
    question = WhyQuestion(check_id("DEVICE", device))
    answer = ask(target, "ask/why", question, "answer/why", WhyAnswer, lambda found: found.device == device)
    if json:
        print(msgspec.json.encode(answer).decode())
        return
    if not answer.decisions:
        print(f"Pole {target.pole} holds nothing about {device}: it has not streamed lately, or it has left.")
    for decision in answer.decisions:
        print(printable(f"{decision.age_s:7.1f} s ago  {decision.reason:<14} {decision.detail}"))
