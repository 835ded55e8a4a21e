"""The `vitag` command. Only the module of the command asked for is imported, which keeps start-up short."""

from __future__ import annotations

import gc
import os
import pkgutil
import sys
from importlib import import_module, metadata
from typing import Annotated

import typer

from vitag_engines.errors import UserError
from vitag_tools import commands


def show_version(asked: bool) -> None:
    if asked:
        print(metadata.version("vitag"))
        raise typer.Exit


def vitag(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=show_version)] = False,
) -> None:
    """Work out which person on camera carries which phone, and alert that phone."""


def main() -> None:
    # The matrices are small, so BLAS threads would only spin. This must precede the import of NumPy.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    app = typer.Typer(callback=vitag, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    modules = {module.name.replace("_", "-"): module.name for module in pkgutil.iter_modules(commands.__path__)}
    for name in modules.keys() & sys.argv[1:2] or modules:
        module = import_module(f"{commands.__name__}.{modules[name]}")
        if isinstance(module.command, typer.Typer):
            app.add_typer(module.command, name=name, help=module.__doc__, no_args_is_help=True)
        else:
            app.command(name, help=module.__doc__)(module.command)
    gc.freeze()  # the collector need not walk every imported module again and again
    try:
        app(prog_name="vitag")
    except UserError as error:
        sys.exit(f"vitag: {error}")
    except OSError as error:
        if error.filename is None:
            raise
        sys.exit(f"vitag: {error.filename}: {error.strerror}. Check the path and its permissions.")
