"""An installed package works with no checkout in sight, and with nowhere to write."""

import os
import subprocess
import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder
from reference import ROOT

# The filters themselves are run from the checkout, where they are already compiled.
PROGRAM = """
import importlib.metadata, pathlib
from seqbayes.demo import ferries, show

assert pathlib.Path(ferries.__file__).is_relative_to(pathlib.Path.cwd().parent / "site")
assert ferries.reports().sizes["time"] == 843
(command,) = importlib.metadata.distribution("seqbayes").entry_points
command.load()(["demo", "--help"])
"""


def test_the_demo_and_its_data_load_from_a_wheel(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    (tmp_path / "elsewhere").mkdir()
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path / "elsewhere", env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "ferries" in done.stdout
    assert (tmp_path / "site/seqbayes/py.typed").exists()


def test_the_package_imports_where_no_cache_can_be_written():
    # Permissions do not bind root, so leave Numba only a kind of cache that suits no file.
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    done = subprocess.run(
        [sys.executable, "-c", "import seqbayes"], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
