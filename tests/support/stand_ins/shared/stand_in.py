"""The stand-ins' side of `StandIn`."""

import json
import os
from pathlib import Path


class Script:
    def __init__(self, kind):
        self._variable = f"STAND_IN_{kind.upper()}"

    def get(self, key, default=None):
        return json.loads(Path(os.environ[self._variable]).read_text()).get(key, default)

    def log(self, *call):
        with Path(self.get("log")).open("a") as file:
            file.write(json.dumps(call) + "\n")
