"""Sequential Bayesian filtering: one model, many methods."""

from seqbayes import models, montecarlo
from seqbayes.errors import DataError, ModelError, SeqbayesError, SeqbayesWarning
from seqbayes.evaluation import accessor as _accessor  # noqa: F401 (registers `.seqbayes`)
from seqbayes.evaluation.compare import compare
from seqbayes.filters.ensemble_inversion import EnsembleKalmanInversion
from seqbayes.filters.ensemble_kalman import EnsembleKalmanFilter
from seqbayes.filters.extended import ExtendedKalmanFilter
from seqbayes.filters.kalman import KalmanFilter
from seqbayes.filters.localization import Localization
from seqbayes.filters.particle import ParticleFilter
from seqbayes.filters.protocol import Filter
from seqbayes.filters.transforms import kalman_transform, unscented_transform
from seqbayes.filters.unscented import UnscentedKalmanFilter
from seqbayes.filters.unscented_inversion import UnscentedKalmanInversion
from seqbayes.inference.conversion import from_filterpy
from seqbayes.inference.fit import Fit, fit
from seqbayes.inference.inversion import Inversion
from seqbayes.inference.invert import invert
from seqbayes.inference.sample import sample
from seqbayes.inference.smooth import smooth
from seqbayes.model.declarations import ODE, Linear, Sensor, Transition, Variable
from seqbayes.model.model import Model
from seqbayes.model.noise import Gaussian, LogNormal, NegativeBinomial, Poisson, StudentT
from seqbayes.streams.live.stream import Stream
from seqbayes.streams.reading.files import open_observations
from seqbayes.streams.run import run
from seqbayes.streams.simulate import simulate
from seqbayes.tracing.vectorized import vectorized
from seqbayes.version import __version__

__all__ = [
    "ODE",
    "DataError",
    "EnsembleKalmanFilter",
    "EnsembleKalmanInversion",
    "ExtendedKalmanFilter",
    "Filter",
    "Fit",
    "Gaussian",
    "Inversion",
    "KalmanFilter",
    "Linear",
    "Localization",
    "LogNormal",
    "Model",
    "ModelError",
    "NegativeBinomial",
    "ParticleFilter",
    "Poisson",
    "Sensor",
    "SeqbayesError",
    "SeqbayesWarning",
    "Stream",
    "StudentT",
    "Transition",
    "UnscentedKalmanFilter",
    "UnscentedKalmanInversion",
    "Variable",
    "__version__",
    "compare",
    "fit",
    "from_filterpy",
    "invert",
    "kalman_transform",
    "models",
    "montecarlo",
    "open_observations",
    "run",
    "sample",
    "simulate",
    "smooth",
    "unscented_transform",
    "vectorized",
]
