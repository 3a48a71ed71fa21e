"""Every case, by name."""

from cases import calibration, ensemble, fitting, gaussian, inversion, particle, startup

CASES = (
    gaussian.CASES
    | particle.CASES
    | ensemble.CASES
    | inversion.CASES
    | calibration.CASES
    | fitting.CASES
    | startup.CASES
)
