"""Give a phone whose owner has agreed a pseudonymous id and credentials, also as QR codes."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import msgspec
import segno
import typer

from vitag_tools.ops.authority import new_folder
from vitag_tools.ops.broker import reload_broker
from vitag_tools.ops.connection import INSTALLED_CONFIG
from vitag_tools.ops.consent import enrol_in_fleet, enrol_on_pole, page_url
from vitag_tools.ops.installation import ConfigOption, Installation, save

TITLES = {"app": "For an app", "page": "For the phone page, in a browser"}


def command(
    config: ConfigOption = INSTALLED_CONFIG,
    authority: Annotated[Path | None, typer.Option(help="Enrol for a whole fleet, with this authority.")] = None,
    days: Annotated[int, typer.Option(min=1, max=36500, help="How long a fleet's enrolment lasts.")] = 365,
    out: Annotated[Path | None, typer.Option(help="Write files to this new folder, and print no secret.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, and no QR code.")] = False,
) -> None:
    pole = None if authority else Installation(config)
    if out:
        new_folder(out)  # first, so that no phone is enrolled whose password cannot be handed over
    codes = {}
    if pole:
        enrolment = enrol_on_pole(pole)
        codes["page"] = page_url(pole, enrolment)
        if not reload_broker(pole):
            print("vitag: the broker is not running. The phone can connect once it is.", file=sys.stderr)
    elif authority:
        enrolment = enrol_in_fleet(authority, days)
    codes["app"] = msgspec.json.encode(enrolment).decode()

    if out:
        trusted = enrolment.ca or (pole and (pole.tls / "pole.crt").read_text())
        files = {"password": enrolment.password, "phone.crt": enrolment.certificate, "phone.key": enrolment.key}
        for name, text in {"enrolment.json": codes["app"], "ca.crt": trusted, **files}.items():
            if text:
                save(out / name, text.rstrip("\n") + "\n", 0o600)
        for name, text in codes.items():
            segno.make_qr(text).save(str(out / f"{name}.png"), scale=6)
    if as_json:
        print(msgspec.json.encode({**msgspec.to_builtins(enrolment), "page_url": codes.get("page")}).decode())
        return
    if not out:
        for name, text in codes.items():
            print(f"{TITLES[name]}:")
            segno.make_qr(text).terminal(compact=True)
            print(text, end="\n\n")
    print(f"Enrolled {enrolment.device}. Note this id: `vitag revoke` needs it.")
