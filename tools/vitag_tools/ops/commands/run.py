"""Run the daemon. SIGHUP reloads its config, and SIGTERM stops it."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer


def command(config: Annotated[Path, typer.Option(help="The pole's config file.")]) -> None:
    from vitag_edge.daemon.logs import start_logging
    from vitag_edge.daemon.supervisor import Daemon

    start_logging()
    Daemon(config).run()
