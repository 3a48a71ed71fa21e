"""The likelihood of all the data as a function of the parameters: exact, or by a filter."""

from seqbayes.filters.protocol import Filter
from seqbayes.inference.likelihood.exact import ExactLikelihood
from seqbayes.inference.likelihood.filtered import FilterLikelihood
from seqbayes.inference.likelihood.protocol import BEARABLE_NOISE, Likelihood, noise_at, possible_start
from seqbayes.streams.observations import Observations
from seqbayes.streams.runner import require_method

__all__ = ["BEARABLE_NOISE", "Likelihood", "likelihood_of", "noise_at", "possible_start"]


def likelihood_of(observations: Observations, method: Filter | None, verb: str, seed: int) -> Likelihood:
    if method is not None:
        require_method(method)
    # In a static model with its parameters given, every filter has nothing left to do but evaluate the sensors.
    if method is None or not observations.model.state:
        return ExactLikelihood(observations, verb)
    return FilterLikelihood(observations, method, verb, seed)
