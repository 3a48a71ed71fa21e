"""The unscented transform, in square-root form.

Sigma points lie at m and m ± cⱼsⱼ, where sⱼ is row j of the covariance's root. With dⱼ± = G(m ± cⱼsⱼ) − G(m)
and the weights Wⱼ = 1/(2cⱼ²), the outputs' scatter about G(m) splits into an odd and an even part:

    Σ Wⱼ(dⱼ⁺dⱼ⁺ᵀ + dⱼ⁻dⱼ⁻ᵀ) = Σ slopeⱼ slopeⱼᵀ + Σ bendⱼ bendⱼᵀ,   slopeⱼ, bendⱼ = (dⱼ⁺ ∓ dⱼ⁻)/(2cⱼ).

The mean is G(m) + δ, with δ = Σ bendⱼ/cⱼ. Every named rule's covariance is that scatter plus γδδᵀ, and taking
κδ/cⱼ from each bend, with κ the smaller root of κ²Σ1/cⱼ² − 2κ = γ, makes it a sum of squares again. So no rule
needs a downdate, even if its centre weight is negative.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from seqbayes.errors import ModelError
from seqbayes.kernels.compiled import Matrix, Struct, Vector

RULES = ("cubature", "julier", "merwe", "modified", "simplex")
_FILTERPY = {
    "MerweScaledSigmaPoints": ("merwe", "alpha", "beta", "kappa"),
    "JulierSigmaPoints": ("julier", "kappa"),
    "SimplexSigmaPoints": ("simplex",),
}


class SigmaRule(Struct):
    """Where the sigma points lie, and how their outputs are averaged."""

    spreads: Vector  # cⱼ
    shares: Vector  # 1/cⱼ
    shifts_mean: bool  # false if the mean is G(m)
    recentring: float  # κ
    weights: Vector  # positive ones for the 2N + 1 points, to average a noise that depends on the state
    corners: Matrix  # N × (N + 1), if the points are a simplex's instead; otherwise empty

    def __init__(self, spreads: Vector, gamma: float, shifts_mean: bool = True) -> None:
        outer = 1 / spreads**2
        total = outer.sum()
        if 1 + gamma * total < -1e-12:
            raise ModelError(
                "these sigma points give the centre a negative weight with nothing to offset it, so a covariance "
                "could come out negative; use kappa >= 0, or the 'merwe' rule with beta >= alpha**2"
            )
        self.spreads, self.shares, self.shifts_mean = spreads, 1 / spreads, shifts_mean
        self.recentring = (1 - math.sqrt(max(1 + gamma * total, 0))) / total
        self.weights = np.concatenate([[max(1 - total, 0)], outer / 2, outer / 2]) / max(total, 1)
        self.corners = np.empty((0, 0))

    @classmethod
    def simplex(cls, size: int) -> "SigmaRule":
        """N + 1 points of equal weight with the mean 0 and the covariance I, oriented as filterpy's are."""
        self = cls(np.full(size, math.sqrt(size)), gamma=0)
        self.corners, self.weights = (
            math.sqrt(size + 1) * linalg.helmert(size + 1),
            np.full(size + 2, 1 / (size + 1)),
        )
        self.corners[0], self.weights[0] = -self.corners[0], 0.0
        return self


@dataclass(frozen=True, eq=False)
class SigmaPoints:
    """A rule for any number of unknowns, N.

    | `spread` | cⱼ | mean | covariance |
    |---|---|---|---|
    | `"cubature"` | √N | weighted | about the mean |
    | `"julier"` | √(N + κ); by default √3 or √N, whichever is more | weighted | about the mean |
    | `"merwe"` | α√(N + κ); by default α = 1, β = 2, κ = 0 | weighted | about G(m), plus (β − α²)δδᵀ |
    | `"modified"` | min(2, √N) | G(m) | about G(m) |
    | `"simplex"` | N + 1 points, each √N from m | their mean | about the mean |
    | numbers | one for all axes, or one each | weighted | as near the mean as keeps it a sum of squares |

    One of filterpy's sigma-point objects stands for its rule and numbers.
    """

    spread: Any = None
    alpha: float | None = None
    beta: float | None = None
    kappa: float | None = None

    def __post_init__(self) -> None:
        if hasattr(self.spread, "sigma_points"):
            self._adopt(self.spread)
        if self.spread is None:
            implied = "julier" if self.kappa is not None else "cubature"
            object.__setattr__(self, "spread", implied if self.alpha is None and self.beta is None else "merwe")
        named = isinstance(self.spread, str)
        if self.spread not in RULES if named else not np.all(np.isfinite(self.spread) & np.greater(self.spread, 0)):
            raise ModelError(f"spread= must be positive numbers or one of {', '.join(RULES)}; not {self.spread!r}")
        takes = {"merwe": ("alpha", "beta", "kappa"), "julier": ("kappa",)}.get(self.spread if named else "", ())
        for name in ("alpha", "beta", "kappa"):
            if getattr(self, name) is not None and name not in takes:
                raise ModelError(f"{name}= has no meaning with spread={self.spread!r}")

    def _adopt(self, points: Any) -> None:
        if type(points).__name__ not in _FILTERPY:
            raise ModelError(f"{type(points).__name__} is none of filterpy's {', '.join(_FILTERPY)}")
        rule, *names = _FILTERPY[type(points).__name__]
        object.__setattr__(self, "spread", rule)
        for name in names:
            if getattr(self, name) is not None:
                raise ModelError(f"{name}= is already set by the {type(points).__name__}")
            object.__setattr__(self, name, float(getattr(points, name)))

    def rule(self, size: int) -> SigmaRule:
        if not isinstance(self.spread, str):
            if np.shape(self.spread) not in ((), (size,)):
                raise ModelError(f"spread= has shape {np.shape(self.spread)}; expected one number or {size}")
            spreads = np.full(size, self.spread, float)
            return SigmaRule(spreads, gamma=-1 / max(1, (1 / spreads**2).sum()))
        if self.spread == "simplex":
            return SigmaRule.simplex(size)
        if self.spread == "modified":
            return SigmaRule(np.full(size, min(2, math.sqrt(size))), gamma=0, shifts_mean=False)
        alpha = 1.0 if self.alpha is None else self.alpha
        kappa = max(3 - size, 0) * (self.spread == "julier") if self.kappa is None else self.kappa
        if not (alpha > 0 and size + kappa > 0):
            raise ModelError(f"sigma points need alpha > 0 and kappa > -{size}, not {alpha} and {kappa}")
        beta = 0.0 if self.spread != "merwe" else 2.0 if self.beta is None else self.beta
        return SigmaRule(np.full(size, alpha * math.sqrt(size + kappa)), gamma=beta - alpha**2)
