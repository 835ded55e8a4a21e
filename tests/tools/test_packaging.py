"""What is committed, installed away from the checkout, works from any folder and without torch."""

import subprocess
import sys

import pytest

from support.daemon import TESTS


@pytest.mark.soak
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_the_demo_and_a_replay(source, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    requirement = f"git+{TESTS.parent.as_uri()}"
    if source == "wheel":
        run("git", "clone", "-q", TESTS.parent, "clone")
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone")
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "-q", requirement)
    assert "torch" not in run("venv/bin/pip", "list")
    assert "replay" in run("venv/bin/vitag", "--help")
    assert "simulated" in run("venv/bin/vitag", "demo", "--speed", "1000").lower()
    run("venv/bin/vitag", "simulate", "--out", ".", "--kind", "room", "--seed", "1", "--duration", "30")
    run("venv/bin/vitag", "replay", "room-01.mcap", "--out", "out.jsonl")
    assert "/alert/" in (tmp_path / "out.jsonl").read_text()
