"""The virtual environment that keeps the peers apart from the package's dependencies."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv-benchmarks"
PYTHON = VENV / "bin" / "python"

# Each peer's pip commands. Peers install one by one, so that a broken one costs only its own rows.
PEERS = {
    "kalman-py": ["kalman-py jax"],
    "dynamax": ["dynamax"],
    "smcx": ["smcx"],
    "filterpy": ["filterpy>=2"],
    "statsmodels": ["statsmodels"],
    "particles": ["joblib scikit-learn", "--no-deps particles"],  # it pins NumPy 1, but runs on 2
    "dapper": ["dapper>=1.9"],
    "iterative_ensemble_smoother": ["iterative_ensemble_smoother>=1.3"],
}


def is_active():
    return Path(sys.prefix).resolve() == VENV.resolve()


def prepare():
    """Create the environment, install whatever it lacks, and return its interpreter."""
    if not PYTHON.exists():
        create()
    if not install("seqbayes", [["--editable", ROOT]], (ROOT / "pyproject.toml").read_text()):
        sys.exit("This checkout could not be installed.")
    for peer, commands in PEERS.items():
        install(peer, [command.split() for command in commands], repr(commands))
    return PYTHON


def create():
    """Use Python 3.12 where there is one, since every peer runs on it."""
    arguments = ["-m", "venv", VENV]
    if python := shutil.which("python3.12"):
        env = os.environ | {"PYENV_VERSION": "3.12"}  # a pyenv shim runs only a selected version
        if subprocess.run([python, *arguments], env=env, capture_output=True).returncode == 0:
            return
    subprocess.run([sys.executable, *arguments], check=True)


def install(name, commands, recipe):
    """Run pip unless this recipe has already succeeded, and say whether `name` is installed."""
    stamp = VENV / f"{name}.installed"
    if stamp.exists() and stamp.read_text() == recipe:
        return True
    print(f"Installing {name}", file=sys.stderr)
    for arguments in commands:
        pip = subprocess.run([PYTHON, "-m", "pip", "install", *arguments], capture_output=True, text=True)
        if pip.returncode:
            print(f"Could not install {name}:", *pip.stderr.splitlines()[-5:], sep="\n", file=sys.stderr)
            return False
    stamp.write_text(recipe)
    return True
