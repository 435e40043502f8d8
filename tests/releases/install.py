"""An earlier release, installed from git history into an environment of its own."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASES = {"0.3.0": "0b3f5f3"}


def is_in_history(release):
    found = subprocess.run(["git", "cat-file", "-e", RELEASES[release]], cwd=ROOT)
    return found.returncode == 0


def install(release, folder):
    """Gives the folder that holds its commands."""
    archive, commands = folder / "source.tar", folder / "venv" / "bin"
    for step in [
        ["git", "archive", "--prefix", "source/", "--output", archive, RELEASES[release]],
        [sys.executable, "-m", "venv", commands.parent],
        [commands / "pip", "install", "--quiet", "--no-compile", archive],
    ]:
        subprocess.run(step, cwd=ROOT, check=True)
    return commands
