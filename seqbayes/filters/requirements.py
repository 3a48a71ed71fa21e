"""What a model must be like for a kind of method, checked before any work."""

from seqbayes.errors import ModelError
from seqbayes.model.bound import BoundModel
from seqbayes.model.noise import NO_NOISE, OWN_LIKELIHOOD
from seqbayes.model.structure import read_only_by_noise


def require_filterable(model: BoundModel) -> None:
    """For every filter."""
    if not model.size:
        raise ModelError("the model has nothing to estimate: give it a state, or a parameter with a distribution")
    for sensor in model.sensors:
        if sensor.random:
            raise ModelError(
                f"{sensor.name} draws random numbers, so a filter cannot tell how likely an observation is; "
                "return the value without noise, and declare the noise with noise= or log_likelihood="
            )
        if sensor.family == NO_NOISE:
            raise ModelError(f"{sensor.name} needs noise=, such as sb.Gaussian(sd=1); an exact one has sd=0")


def require_moments(model: BoundModel, method: str) -> None:
    """For Kalman-type methods, which learn only from how the observations' means depend on the unknowns."""
    for sensor in model.sensors:
        if sensor.family == OWN_LIKELIHOOD:
            raise ModelError(
                f"{method} needs a noise, but {sensor.name} has only log_likelihood=; use ParticleFilter"
            )
    if hidden := read_only_by_noise(model):
        raise ModelError(
            f"{method} cannot learn {', '.join(hidden[:5])}, which only a noise reads; "
            "use ParticleFilter, or sb.fit for a parameter"
        )


def require_declared_noise(model: BoundModel, method: str) -> None:
    """For methods that place their points, rather than draw them."""
    if model.transition.random:
        raise ModelError(
            f"{method} cannot run a transition that draws random numbers; declare its noise with noise=, "
            "or use ParticleFilter or EnsembleKalmanInversion"
        )
