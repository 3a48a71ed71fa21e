"""The model and the methods that a command names."""

import ast
import importlib.util
import sys
from pathlib import Path
from typing import Any

import click

import seqbayes as sb

METHODS = {
    "ukf": "UnscentedKalmanFilter",
    "ekf": "ExtendedKalmanFilter",
    "kalman": "KalmanFilter",
    "particle": "ParticleFilter",
    "enkf": "EnsembleKalmanFilter",
    "eki": "EnsembleKalmanInversion",
    "uki": "UnscentedKalmanInversion",
}


class ModelFile:
    """A Python file, given as `FILE.py` or `FILE.py:name`, that defines a model and perhaps some methods."""

    def __init__(self, argument: str) -> None:
        file, _, name = argument.partition(".py:")
        self.path = Path(f"{file}.py" if name else file)
        spec = importlib.util.spec_from_file_location("seqbayes_model", self.path)
        if not self.path.is_file() or spec is None or spec.loader is None:
            raise click.BadParameter(f"{self.path} is no Python file", param_hint="MODEL")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        sys.path.insert(0, str(self.path.resolve().parent))  # as for a script
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            raise sb.ModelError(f"{self.path}{self._line_of(error)}: {type(error).__name__}: {error}") from error
        self.names = vars(module)
        models = [key for key, value in self.names.items() if isinstance(value, sb.Model)]
        name = name or (models[0] if len(models) == 1 else "model")
        if name not in models:
            choice = f"choose from {', '.join(models)}, as in {self.path}:{models[0]}" if models else "define one"
            raise sb.ModelError(f"{self.path} has no sb.Model called {name}; {choice}")
        self.model: sb.Model = self.names[name]

    def method(self, argument: str) -> sb.Filter:
        """From `ukf`, `particle:10000,proposal=bootstrap`, or the name of a method that the file defines."""
        name, _, settings = argument.partition(":")
        own = [key for key, value in self.names.items() if isinstance(value, sb.Filter)]
        if name in own and not settings:
            return self.names[name]
        if name not in METHODS:
            raise click.BadParameter(
                f"{argument!r} is none of {', '.join([*METHODS, *own])}", param_hint="--method"
            )
        try:
            call: Any = ast.parse(f"method({settings})", mode="eval").body
            keywords = {each.arg: _literal(each.value) for each in call.keywords}
            return getattr(sb, METHODS[name])(*map(_literal, call.args), **keywords)
        except (SyntaxError, TypeError, ValueError, AttributeError) as error:
            raise click.BadParameter(f"{argument!r}: {error}", param_hint="--method") from None

    def _line_of(self, error: Exception) -> str:
        line, trace = "", error.__traceback__
        while trace:
            if Path(trace.tb_frame.f_code.co_filename).name == self.path.name:
                line = f", line {trace.tb_lineno}"
            trace = trace.tb_next
        return line


def value_of(text: str) -> Any:
    """A number, a list or the like as Python writes it, or else the text itself."""
    if text == r"\t":
        return "\t"
    try:
        return text if text.isdigit() and text != str(int(text)) else ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text


def _literal(node: ast.expr) -> Any:
    return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)
