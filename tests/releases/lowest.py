"""Prints the lowest version of each dependency that pyproject.toml allows, for `pip install`."""

import re
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for needed in [
        *project["dependencies"],
        *extras["databases"],
        *extras["statfiles"],
        *extras["privacy"],
        *extras["onnx"],
    ]:
        print(re.sub(r"(\[\w+\])?>=", "==", needed))  # a constraint may name no extra
