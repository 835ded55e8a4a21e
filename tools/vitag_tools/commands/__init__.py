"""One module for each command. Each has a docstring for `--help` and a `command`: a function, or a Typer group."""
