"""Every case, by name."""

from cases import calibration, ensemble, fitting, gaussian, inversion, particle, startup, wide

CASES = (
    gaussian.CASES
    | wide.CASES
    | particle.CASES
    | ensemble.CASES
    | inversion.CASES
    | calibration.CASES
    | fitting.CASES
    | startup.CASES
)
