"""Check the GPU and the camera of this pole. Stop the daemon first, and run it as the service's user."""

from __future__ import annotations

from itertools import chain
from pathlib import Path
from typing import Annotated

import typer


def command(
    config: Annotated[Path | None, typer.Option(help="The pole's config file. On a pole: its own.")] = None,
    camera_wait_s: Annotated[float, typer.Option(min=1, help="The ZED SDK's first start can take an hour.")] = 3600,
) -> None:
    from vitag_engines.bundle import load_model
    from vitag_engines.failover import choose_backend
    from vitag_tools.ops.selftest import Finding, check_camera, check_gpu, find_config

    settings = find_config(config)
    model = load_model(settings.engine.model)
    choose_backend(model, backend="cpu", precision="fp32", cache_dir=settings.cache_path)  # raises if it cannot run
    on_cpu = Finding("ok", "model", f"{model.sha256[:12]} runs on the CPU")
    failed = False
    for finding in chain([on_cpu], check_gpu(settings, model), check_camera(settings, camera_wait_s)):
        print(f"{finding.result:8}{finding.check:26}{finding.detail}", flush=True)
        failed |= finding.result == "FAILED"
    raise typer.Exit(int(failed))
