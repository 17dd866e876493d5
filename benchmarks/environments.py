"""A peer runs in an environment of its own, made from `requirements/<name>.txt`."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

from checks import BenchmarkError

HERE = Path(__file__).resolve().parent


def temporal_program() -> str:
    """Temporal's server is a program, which pip cannot install."""
    folder = HERE / ".envs" / "temporal-server"
    if found := shutil.which("temporal") or shutil.which("temporal", path=folder / "bin"):
        return found
    raise BenchmarkError(
        "Temporal's server is not installed. Put `temporal` on PATH, or run:\n"
        f"micromamba create -y -p {folder} -c conda-forge temporalio-cli"
    )


def python_for(name: str) -> Path:
    """The interpreter of a contender, installed first if it is missing or its pins have changed."""
    requirements = HERE / "requirements" / f"{name}.txt"
    if not requirements.exists():
        return Path(sys.executable)
    folder = HERE / ".envs" / name
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    wanted = f"{sys.version}\n{requirements.read_text()}"
    if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
        print(f"Installing {name} in {folder}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*install, "--requirement", requirements], check=True)
        stamp.write_text(wanted)
    return python
