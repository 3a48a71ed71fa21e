"""Each command, as calls of the library."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import xarray as xr

import seqbayes as sb
from seqbayes.cli.live import Feed, follow, follow_resumably
from seqbayes.cli.loading import ModelFile, value_of
from seqbayes.cli.source import Source
from seqbayes.cli.writing import TEXT, check_output, check_picture, draw, write

_NAMES_AN_OPTION = re.compile(r"\b(na_values|dayfirst|date_format|decimal|thousands|sep|skiprows|names)=")


def carry_out(
    command: str,
    model: str,
    data: str,
    output: Path | None,
    series: str | None,
    time: Sequence[str],
    seed: int | None,
    text: Sequence[str],
    read: Sequence[str],
    keep: Sequence[str] = (),
    plot: Path | None = None,
    **own: Any,
) -> None:
    output = None if output == Path("-") else output
    inputs = [model, data, own.get("truth")]
    check_output(output, [*inputs, own.get("checkpoint")])
    check_picture(plot, [*inputs, own.get("checkpoint")])
    for pair in (pair for pair in read if "=" not in pair):
        raise click.BadParameter(f"{pair!r} is not of the form OPTION=VALUE", param_hint="--read")
    reading = {name: value_of(value) for name, _, value in (pair.partition("=") for pair in read)}
    options = {"series": series, "rng": seed} | ({"keep": keep} if keep else {})
    job = Job(ModelFile(model), Source(data, time, series, text, reading), output, plot, options)
    try:
        getattr(job, command)(**own)
    except sb.SeqbayesError as error:
        if _NAMES_AN_OPTION.search(str(error)):
            error.args = (f"{error} (a reader's option follows --read)",)
        raise


@dataclass
class Job:
    """What the options that all commands share stand for. Each public method is a command."""

    file: ModelFile
    source: Source
    output: Path | None
    plot: Path | None
    options: dict[str, Any]

    def run(
        self, method: str, checkpoint: Path | None, every: float | None, lateness: str | None, skip_bad_rows: bool
    ) -> None:
        source, as_text = self.source, self.output is None or self.output.suffix in TEXT
        live = checkpoint is not None or (source.name == "-" and as_text and not source.timeless)
        for wrong, message in [
            (every is not None and checkpoint is None, "--every needs --checkpoint"),
            (checkpoint and not as_text, "a run with --checkpoint adds to its output, so that is .csv or .jsonl"),
            (lateness and not (live and source.by_lines), "--lateness is for live rows; these are sorted first"),
            (skip_bad_rows and not live, "--skip-bad-rows is for live rows; a file is read whole or not at all"),
            (self.plot and live, "--plot needs all the rows at once: read a file, without --checkpoint"),
        ]:
            if wrong:
                raise click.UsageError(message)
        if not live:
            self._deliver(*self._call(sb.run, self.file.method(method)))
            return
        span = lateness and value_of(lateness)
        stream = sb.Stream(self.file.model, self.file.method(method), lateness=span, **self.options)
        feed = Feed(stream, source, self.output, skip_bad_rows)
        if checkpoint is None:
            follow(feed)
        else:
            follow_resumably(feed, checkpoint, every, seeded=self.options["rng"] is not None)

    def smooth(self, method: str, lag: int | None) -> None:
        self._deliver(*self._call(sb.smooth, self.file.method(method), lag=lag))

    def invert(self, method: str, refine: int) -> None:
        self._deliver(*self._call(sb.invert, self.file.method(method), refine=refine))

    def sample(self, method: str | None, draws: int, chains: int) -> None:
        self._deliver(*self._call(sb.sample, method and self.file.method(method), draws=draws, chains=chains))

    def compare(self, method: Sequence[str], truth: str | None) -> None:
        methods, source = {name: self.file.method(name) for name in method}, self.source
        actual = truth and Source(truth, source.time, options=source.options).dataset(self.file.model.priors)
        comparison, data = self._call(sb.compare, methods, truth=actual)
        self._deliver(comparison, data, printed=repr(comparison))

    def fit(self, method: str | None) -> None:
        fit, data = self._call(sb.fit, method and self.file.method(method))
        table = xr.Dataset(fit.table.rename_axis("parameter"))
        table.attrs = {"log_likelihood": fit.log_likelihood, "converged": int(fit.converged)}
        self._deliver(table, data, printed=repr(fit))

    def _call(self, verb: Any, method: Any, **own: Any) -> tuple[Any, xr.Dataset]:
        data, dim = self.source.dataset(self.file.model.observed), "row" if self.source.timeless else "time"
        return verb(self.file.model, data, method, dim=dim, **self.options, **own), data

    def _deliver(self, result: Any, data: xr.Dataset, printed: str | None = None) -> None:
        """What is `printed` takes the result's place on standard output."""
        if printed is None or self.output is not None:
            write(result, self.output)
        if printed is not None:
            click.echo(printed)
        if self.plot is not None:
            draw(result, data, self.plot)
