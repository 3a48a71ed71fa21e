"""Every case, by name."""

from cases import ensemble, gaussian, inversion, particle, startup

CASES = gaussian.CASES | particle.CASES | ensemble.CASES | inversion.CASES | startup.CASES
