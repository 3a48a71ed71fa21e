"""Every case, by name."""

from cases import calibration, ensemble, gaussian, inversion, particle, startup

CASES = gaussian.CASES | particle.CASES | ensemble.CASES | inversion.CASES | calibration.CASES | startup.CASES
