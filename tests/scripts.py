"""Running the project's pages and examples as a reader would."""

import contextlib
import re
import runpy
import shutil
import tempfile
from functools import cache
from pathlib import Path

from matplotlib import pyplot as plt
from reference import DATA, ROOT


@contextlib.contextmanager
def in_a_folder_with_the_data():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.chdir(folder):
        shutil.copytree(DATA, Path(folder, "data"))
        try:
            yield
        finally:
            plt.close("all")


def python_blocks(page):
    """Each block's first line number, and its code."""
    text = page.read_text(encoding="utf-8")
    blocks = re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [(text.count("\n", 0, block.start(1)), block[1]) for block in blocks]


@cache
def run_example(name):
    """The variables that an example leaves. It runs once, however many tests look at them."""
    with in_a_folder_with_the_data():
        return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
