"""Generate the Python stubs: `python protos/generate.py [ROOT]`, or `make stubs`."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCES = HERE / "collab_pac" / "v1"
PACKAGE = "collab_core/protocol/v1"


def generate(root: Path) -> None:
    """Write the stubs into the package under `root`."""
    plugins = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    subprocess.run(
        [
            sys.executable,
            "-m",
            "grpc_tools.protoc",
            f"-I{PACKAGE}={SOURCES}",
            *(f"--{kind}_out={root}" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")),
            *(str(source) for source in sorted(SOURCES.glob("*.proto"))),
        ],
        check=True,
        env=os.environ | {"PATH": plugins},
    )
    for without_service in (root / PACKAGE).glob("model_pb2_grpc.*"):
        without_service.unlink()


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if len(sys.argv) > 1 else HERE.parent)
