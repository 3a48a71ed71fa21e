"""The command line's arguments and help. They lie outside the package so that `--help` need not wait for NumPy."""

import os
import signal
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]

_FILE = click.Path(dir_okay=False, path_type=Path)
_METHODS = (
    "ukf, ekf, kalman, particle, enkf, eki, uki, or a method that MODEL defines. "
    "Settings follow a colon, as in particle:10000,proposal=bootstrap."
)


class Commands(click.Group):
    """Errors and warnings take one line of standard error, and a signal ends a command with its usual status."""

    def invoke(self, context: click.Context) -> Any:
        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
                return super().invoke(context)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more on leaving
            context.exit(141)
        except KeyboardInterrupt:
            context.exit(130)
        except click.exceptions.Exit:
            raise
        except click.UsageError as error:
            _say(f"error: {error.format_message()} (see --help)")
            context.exit(2)
        except Exception as error:
            if context.params["traceback"]:
                raise
            expected = isinstance(error, OSError) or type(error).__module__.startswith(("seqbayes.", "click."))
            _say(f"error: {error}" if expected else f"error: {type(error).__name__}: {error} (see --traceback)")
            context.exit(1)
        finally:
            signal.signal(signal.SIGTERM, before)


def _say(message: str) -> None:
    click.echo(f"seqbayes: {' '.join(message.split())}", err=True)


def _show_version(context: click.Context, _: Any, asked: bool) -> None:
    if asked:
        click.echo(f"seqbayes {import_module('seqbayes').__version__}")
        context.exit()


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--version", is_flag=True, expose_value=False, callback=_show_version, help="Show the version.")
@click.option("--traceback", is_flag=True, help="Show where an error arose.")
def main(traceback: bool) -> None:
    """Sequential Bayesian filtering: one model, many methods.

    MODEL is a Python file that defines a seqbayes.Model, and is run. DATA is a file of delimited text, JSON
    Lines, NetCDF, Zarr or Parquet, or - for CSV or JSON Lines on standard input.
    """


def _command(name: str, description: str, *own: Decorator) -> None:
    """Declare a command on a model and its data, which `seqbayes.cli.commands` carries out."""

    def command(**given: Any) -> None:
        import_module("seqbayes.cli.commands").carry_out(name, **given)

    path = click.Path(path_type=Path)
    for parameter in reversed([
        click.argument("model"),
        click.argument("data"),
        *own,
        click.option("-o", "--output", type=path, help="A .nc, .zarr, .csv or .jsonl; by default standard output."),
        click.option("--series", metavar="NAME", help="The column that says which series a row belongs to."),
        click.option("--time", metavar="NAME", multiple=True, help="The time column, each of its parts, or none."),
        click.option("--seed", type=click.IntRange(0), help="For the random methods."),
        click.option("--text", metavar="NAME", multiple=True, help="A column of labels that look like numbers."),
        click.option("--read", metavar="OPTION=VALUE", multiple=True, help="For the reader, as in na_values=MM."),
    ]):  # fmt: skip
        command = parameter(command)
    main.command(name, help=description)(command)


def _method(default: str | None, note: str = "") -> Decorator:
    return click.option("-m", "--method", metavar="NAME", default=default, help=f"{_METHODS} {note}")


_keep = click.option(
    "--keep",
    multiple=True,
    type=click.Choice(["sd", "covariance", "predicted", "quantiles", "members"]),
    help="What to report besides the means; may be repeated.",
)
_plot = click.option("--plot", type=_FILE, help="Also draw the result, into a .png, .svg or .pdf.")
_optional_method = _method(None, "None is needed without transition noise.")

_command(
    "run",
    "Filter DATA with MODEL.\n\nWith - as DATA, each row's result is written as soon as the row has arrived.",
    _method("ukf"),
    _keep,
    _plot,
    click.option("--checkpoint", type=_FILE, help="Resume from this file, and save to it as the rows go by."),
    click.option("--every", type=click.FloatRange(0), metavar="SECONDS", help="Between checkpoints; by default 1."),
    click.option("--lateness", metavar="SPAN", help="How late a row of standard input may come, as in 5min."),
    click.option("--skip-bad-rows", is_flag=True, help="Warn of a live row that cannot be taken, and go on."),
)
_command(
    "smooth",
    "Estimate each row from the later rows too.",
    _method("ukf"),
    click.option("--lag", type=click.IntRange(0), help="How many steps to look ahead; by default all."),
    _keep,
    _plot,
)
_command(
    "compare",
    "Filter with several methods, and print their scores.\n\nThe estimates go to --output, if there is one.",
    click.option("-m", "--method", metavar="NAME", multiple=True, required=True, help=f"For each: {_METHODS}"),
    click.option("--truth", metavar="FILE", help="The true values, by which to score each method."),
    _keep,
    _plot,
)
_command(
    "invert",
    "Find the posterior by Kalman inversion.\n\nNetCDF and Zarr hold the draws too, and a table the summary.",
    _method("uki"),
    click.option("--refine", type=click.IntRange(0), default=0, help="More model runs, to correct the Gaussian."),
    _keep,
    _plot,
)
_command("fit", "Find the most likely parameters, and print them.", _optional_method)
_command(
    "sample",
    "Draw from the posterior of the parameters.\n\nNetCDF and Zarr hold the draws, and a table the summary.",
    _optional_method,
    click.option("--draws", type=click.IntRange(1), default=1000, help="In each chain."),
    click.option("--chains", type=click.IntRange(1), default=4),
    _keep,
    _plot,
)


@main.command(short_help="Track New York's ferries with three filters.")
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), default=".", help="A folder.")
def demo(output: Path) -> None:
    """Track New York's ferries with three filters, and write ferries.nc and ferries.png."""
    import_module("seqbayes.demo.show").show(output)
