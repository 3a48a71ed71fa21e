"""Writing files whole or not at all, and checkpoints that say what they are."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xarray as xr

from seqbayes.errors import DataError
from seqbayes.version import __version__

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield where to write a file or folder, which takes the place of `path` once it is complete and on disk."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    with tempfile.TemporaryDirectory(".partial", f".{target.name}.", target.parent) as workshop:
        draft = Path(workshop, target.name)
        yield draft
        for each in (*draft.rglob("*"), draft):
            flush(each)
        if target.exists():
            shutil.copymode(target, draft)
        if draft.is_dir() and target.is_dir():  # no rename replaces a folder that holds anything
            target.rename(f"{draft}.old")
        draft.replace(target)
        flush(target.parent)


def remove_leftovers(path: Path) -> None:
    """Delete the drafts of `path` that killed processes left. No other process may be writing it."""
    target = path.resolve()
    for workshop in target.parent.glob(f".{glob.escape(target.name)}.????????.partial"):
        shutil.rmtree(workshop)


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_checkpoint(path: PathLike, content: xr.Dataset, kind: str, version: int) -> None:
    """`kind` names the class that can load it, and `version` is that of its format."""
    stamp = {"seqbayes_checkpoint": kind, "format_version": version, "seqbayes_version": __version__}
    with replacing(path) as draft:
        content.assign_attrs(stamp).to_netcdf(draft, engine="netcdf4")


def read_checkpoint(path: PathLike, kind: str, version: int) -> xr.Dataset:
    """The content, in memory, of a checkpoint of this kind whose format is `version` or older."""
    file = Path(path).expanduser().resolve()
    file.open("rb").close()  # so that a missing or forbidden file is not called damaged
    try:
        content = xr.load_dataset(file, engine="netcdf4", decode_timedelta=False)
    except (OSError, RuntimeError, ValueError, AttributeError) as error:
        raise DataError(f"{path} is truncated or damaged, or is no checkpoint at all ({error})") from None
    found, written = content.attrs.get("seqbayes_checkpoint"), content.attrs.get("format_version")
    if found is None or written is None:
        raise DataError(f"{path} is a NetCDF file, but no checkpoint; {kind}.save writes one")
    if found != kind:
        raise DataError(f"{path} is a checkpoint of the kind {found}, not {kind}; use {found}.load")
    if written > version:
        raise DataError(
            f"{path} has format version {written}, from seqbayes {content.attrs.get('seqbayes_version')}, which is "
            f"newer than the {version} that seqbayes {__version__} reads; upgrade seqbayes"
        )
    return content
