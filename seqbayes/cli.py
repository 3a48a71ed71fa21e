"""The command line."""

from pathlib import Path

import click

from seqbayes.version import __version__


@click.group()
@click.version_option(__version__, prog_name="seqbayes")
def main() -> None:
    """Sequential Bayesian filtering: one model, many methods."""


@main.command()
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), default=".", help="A folder.")
def demo(output: Path) -> None:
    """Track New York's ferries with three filters, and write ferries.nc and ferries.png."""
    from seqbayes.demo.show import show

    show(output)
