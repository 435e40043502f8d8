"""Prints the lowest version of each dependency that pyproject.toml allows, for `pip install`."""

import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    print("\n".join(needed.replace(">=", "==") for needed in project["dependencies"]))
