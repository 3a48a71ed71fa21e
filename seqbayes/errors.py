"""What seqbayes raises and warns with."""

import sys
import warnings
from pathlib import Path
from traceback import walk_stack

_PACKAGE = str(Path(__file__).parent)


class SeqbayesError(ValueError):
    """A mistake that the user can mend; the message names the cause."""


class ModelError(SeqbayesError):
    """The model is mistaken, one of its functions failed, or the method cannot run it."""


class DataError(SeqbayesError):
    """The observations cannot be read, or do not fit the model."""


class SeqbayesWarning(UserWarning):
    """The result stands, with a reservation."""


def warn(message: str) -> None:
    """Warn at the user's line, however deep in the package the cause was found."""
    files = (frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe()))
    depth = next((depth for depth, file in enumerate(files) if not file.startswith(_PACKAGE)), 1)
    warnings.warn(message, SeqbayesWarning, stacklevel=depth + 1)
