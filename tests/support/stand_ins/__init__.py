"""Stand-ins for what only a pole has. Each folder here goes on PYTHONPATH and PATH, as the real thing would be.

A stand-in reads its settings from a JSON file whenever it acts, so a test can break it in the middle of a run.
"""

import json
import os
import sys
from pathlib import Path

HERE = Path(__file__).parent


class StandIn:
    def __init__(self, kind, folder, **settings):
        self.folder = HERE / kind
        self._file = folder / f"stand-in-{kind}.json"
        self._log = self._file.with_suffix(".log")
        self._log.touch()
        self._variable = f"STAND_IN_{kind.upper()}"
        self._settings = {"log": str(self._log)}
        self.set(**settings)

    def set(self, **settings):
        self._settings |= settings
        draft = self._file.with_suffix(".new")
        draft.write_text(json.dumps(self._settings))
        draft.replace(self._file)

    @property
    def calls(self):
        """What it has been asked to do, in any process: a name, then arguments."""
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]

    def count(self, name):
        return sum(call[0] == name for call in self.calls)

    def install(self, monkeypatch):
        """For the processes that this test starts."""
        monkeypatch.setenv(self._variable, str(self._file))
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(self.folder), str(HERE / "shared")]), prepend=os.pathsep)
        monkeypatch.setenv("PATH", os.pathsep.join([str(self.folder), str(Path(sys.executable).parent)]), os.pathsep)
        return self
