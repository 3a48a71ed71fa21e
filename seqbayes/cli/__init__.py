"""The command line."""

import os
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import seqbayes as sb
from seqbayes.cli.live import follow, follow_resumably
from seqbayes.cli.loading import METHODS, ModelFile, value_of
from seqbayes.cli.reading import Source
from seqbayes.cli.writing import TEXT, check_output, write
from seqbayes.filters.report import KEEPABLE

_METHOD_HELP = f"{', '.join(METHODS)}, or one that MODEL defines. Settings follow a colon: particle:10000."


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
        except (sb.SeqbayesError, OSError, MemoryError) as error:
            if context.params["traceback"]:
                raise
            _say(f"error: {error}")
            context.exit(1)
        finally:
            signal.signal(signal.SIGTERM, before)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(sb.__version__, prog_name="seqbayes")
@click.option("--traceback", is_flag=True, help="Show where an error arose.")
def main(traceback: bool) -> None:
    """Sequential Bayesian filtering: one model, many methods.

    MODEL is a Python file that defines a seqbayes.Model, and is run. DATA is a file of delimited text, JSON
    Lines, NetCDF, Zarr or Parquet, or - for CSV or JSON Lines on standard input.
    """


def _common(command: Callable[..., None]) -> Callable[..., None]:
    path = click.Path(path_type=Path)
    for parameter in reversed([
        click.argument("model"),
        click.argument("data"),
        click.option("-o", "--output", type=path, help="A .nc, .zarr, .csv or .jsonl; by default standard output."),
        click.option("--series", metavar="NAME", help="The column that says which series a row belongs to."),
        click.option("--time", metavar="NAME", multiple=True, help="The time column, each of its parts, or none."),
        click.option("--seed", type=click.IntRange(0), help="For the random methods."),
        click.option("--text", metavar="NAME", multiple=True, help="A column of labels that look like numbers."),
        click.option("--read", metavar="OPTION=VALUE", multiple=True, help="For the reader, as in na_values=MM."),
    ]):  # fmt: skip
        command = parameter(command)
    return command


_keep = click.option("--keep", type=click.Choice(KEEPABLE), multiple=True, help="What to report; may be repeated.")


@main.command()
@_common
@click.option("-m", "--method", default="ukf", show_default=True, help=_METHOD_HELP)
@_keep
@click.option(
    "--checkpoint", type=click.Path(dir_okay=False, path_type=Path), help="Resume from it, and save to it."
)
@click.option("--every", type=click.FloatRange(0), metavar="SECONDS", help="Between checkpoints.  [default: 1]")
@click.option("--lateness", metavar="SPAN", help="How late a row of standard input may come, as in 5min.")
def run(
    method: str,
    keep: tuple[str, ...],
    checkpoint: Path | None,
    every: float | None,
    lateness: str | None,
    **given: Any,
) -> None:
    """Filter DATA with MODEL.

    With - as DATA, each row's result is written as soon as the row has arrived.
    """
    file, source, output = _opened(given, checkpoint)
    options = {"series": source.series, "rng": given["seed"], "keep": keep or None}
    as_text = output is None or output.suffix in TEXT
    if every is not None and checkpoint is None:
        raise click.UsageError("--every needs --checkpoint")
    if checkpoint is not None and not as_text:
        raise click.UsageError("a run with --checkpoint adds to its output, which must be .csv or .jsonl")
    live = checkpoint is not None or (source.name == "-" and as_text and not source.timeless)
    if lateness is not None and not (live and source.by_lines):
        raise click.UsageError("--lateness is for rows that are filtered as they arrive; these are sorted first")
    if not live:
        write(sb.run(file.model, source.dataset(), file.method(method), dim=_dim(source), **options), output)
        return
    stream = sb.Stream(file.model, file.method(method), lateness=lateness and value_of(lateness), **options)
    if checkpoint is None:
        follow(stream, source, output)
    else:
        stream = _resumed(stream, checkpoint, given["seed"]) if checkpoint.exists() else stream
        follow_resumably(stream, source, output, checkpoint, 1.0 if every is None else every)


@main.command()
@_common
@click.option("-m", "--method", "methods", multiple=True, required=True, help=f"Repeat for each: {_METHOD_HELP}")
@click.option("--truth", metavar="FILE", help="The true values, by which to score each method.")
@_keep
def compare(methods: tuple[str, ...], truth: str | None, keep: tuple[str, ...], **given: Any) -> None:
    """Filter DATA with several methods, and print their scores.

    The estimates themselves go to --output, if there is one.
    """
    file, source, output = _opened(given, truth)
    chosen = {name: file.method(name) for name in methods}
    actual = truth and Source(truth, source.time, options=source.options).dataset()
    options = {"series": source.series, "dim": _dim(source), "rng": given["seed"], "keep": keep or None}
    result = sb.compare(file.model, source.dataset(), chosen, actual, **options)
    if output is not None:
        write(result, output)
    scores = [name for name, each in result.data_vars.items() if each.dims == ("method",)]
    click.echo(result[scores].reset_coords(drop=True).to_dataframe().reset_index().to_string(index=False))


@main.command()
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), default=".", help="A folder.")
def demo(output: Path) -> None:
    """Track New York's ferries with three filters, and write ferries.nc and ferries.png."""
    from seqbayes.demo.show import show

    show(output)


def _opened(given: dict[str, Any], other: Path | str | None = None) -> tuple[ModelFile, Source, Path | None]:
    """What the options that all commands share stand for. The output must not replace `other`."""
    output = None if given["output"] == Path("-") else given["output"]
    check_output(output, [given["data"], other])
    for pair in (pair for pair in given["read"] if "=" not in pair):
        raise click.BadParameter(f"{pair!r} is not of the form OPTION=VALUE", param_hint="--read")
    options = {name: value_of(value) for name, _, value in (pair.partition("=") for pair in given["read"])}
    source = Source(given["data"], given["time"], given["series"], given["text"], options)
    return ModelFile(given["model"]), source, output


def _dim(source: Source) -> str:
    return "row" if source.timeless else "time"


def _resumed(asked: sb.Stream, checkpoint: Path, seed: int | None) -> sb.Stream:
    stream = sb.Stream.load(checkpoint, asked.model, asked.method)
    for option in ("series", "keep", "lateness", *["seed"] * (seed is not None)):
        if (saved := getattr(stream, option)) != getattr(asked, option):
            raise sb.DataError(f"{checkpoint} is of a run with --{option} {saved}, not {getattr(asked, option)}")
    return stream


def _say(message: str) -> None:
    click.echo(f"seqbayes: {' '.join(message.split())}", err=True)
