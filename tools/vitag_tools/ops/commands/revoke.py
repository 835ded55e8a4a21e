"""Lock a phone out at once, even while it is connected, and erase what this pole holds about it."""

from __future__ import annotations

from typing import Annotated

import typer

from vitag_edge.storage.recorder import erase_everywhere
from vitag_engines.errors import UserError
from vitag_tools.ops.broker import reload_broker
from vitag_tools.ops.connection import INSTALLED_CONFIG
from vitag_tools.ops.consent import lock_out, make_pole_forget
from vitag_tools.ops.installation import ConfigOption, Installation


def command(
    device: Annotated[str, typer.Argument(help="The id that `vitag enroll` printed.")],
    config: ConfigOption = INSTALLED_CONFIG,
) -> None:
    pole = Installation(config)
    outcome = lock_out(pole, device)
    # The rest is done for an unknown id too, so that running this again completes a revocation that was cut short.
    try:
        reloaded = reload_broker(pole)
    except (UserError, OSError) as error:
        raise UserError(f"the revocation of {device} is saved, but not applied. {error} Then revoke again.") from error
    unreached = None
    try:
        make_pole_forget(pole, device)
    except UserError as error:
        unreached = error
    try:
        erased_count = erase_everywhere(pole.config, device)
    except UserError as error:
        raise UserError(f"the revocation of {device} is saved, but its erasure is not complete. {error}") from error
    erased = f"Recordings erased of it: {erased_count}"
    if unreached:
        raise UserError(f"the daemon was not told to forget {device}, so run this again. {erased}. {unreached}")
    if not reloaded:
        raise UserError(
            f"{pole.settings.pid_file}: not the broker's, so {device} is NOT locked out. Restart the broker."
        )
    if outcome is None:
        raise UserError(f"{device} is not enrolled here: it is mistyped, or was revoked before. {erased}.")
    print(f"Revoked {device}. {outcome}. {erased}.")
