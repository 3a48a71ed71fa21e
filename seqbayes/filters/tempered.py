"""Taking a sensor's data into an ensemble, in as many Kalman updates as its curves call for."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from seqbayes.filters.analysis import Analysis, LocalAnalysis
from seqbayes.filters.atlas import Atlas
from seqbayes.filters.ensemble import Ensemble, EnsembleFilter, redraw_failed, unrolled
from seqbayes.filters.localization import Localization
from seqbayes.filters.misfit import Misfit, settle_student
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.kernels.ensemble import adaptive_step, anomalies_of, coordinates_of, linear_evidence, matched
from seqbayes.kernels.moments import wrapped
from seqbayes.kernels.random import Random
from seqbayes.kernels.samples import moments_of
from seqbayes.model.bound import BoundModel
from seqbayes.model.conditional import Conditional
from seqbayes.model.noise import GAUSSIAN, STUDENT_T
from seqbayes.model.part import Part
from seqbayes.model.row import Row


class TemperedSteps(EnsembleFilter):
    """The likelihood comes in as powers Δt that sum to one, and the sensor is evaluated afresh for each.

    `fixed_step` gives the Δt that follows some others, from their number and their sum, or `None` to adapt it.
    """

    def __init__(
        self,
        model: BoundModel,
        members: int,
        stochastic: bool,
        localization: Localization | None = None,
        fixed_step: Callable[[int, float], float | None] = lambda taken, done: None,
    ) -> None:
        self.members, self.stochastic, self.fixed_step = members, stochastic, fixed_step
        self.atlas = None if localization is None else Atlas(localization, model)
        self.affine = {sensor.first: sensor.function.affine for sensor in model.sensors}
        self._local: dict[int, LocalAnalysis] = {}

    def analysis(self, sensor: Part) -> Analysis:
        if self.atlas is None:
            return super().analysis(sensor)
        positions, local = self.atlas.locate(sensor), self._local.get(sensor.first)
        if local is None or local.data is not positions:
            local = self._local[sensor.first] = LocalAnalysis(
                self.atlas.localization, self.atlas.unknowns, positions
            )
        return local

    @cached_property
    def analysis_of_unknowns(self) -> Analysis:
        if self.atlas is None:
            return Analysis()
        return LocalAnalysis(self.atlas.localization, self.atlas.unknowns, self.atlas.unknowns)

    def assimilate(
        self, members: Matrix, model: BoundModel, sensor: Part, y: Vector, rng: Random
    ) -> tuple[Ensemble, float]:
        evaluated = model.evaluate(sensor, members, model.row)
        misfit = Misfit(evaluated, y)
        residuals, analysis = misfit.residuals(evaluated), self.analysis(sensor).of(misfit.present)

        def reweighted(mean_squares: Vector) -> Matrix:
            misfit.reweight(evaluated, mean_squares)
            return misfit.whitened(evaluated, residuals)

        def sound_misfits() -> tuple[Matrix, np.ndarray | slice]:
            sound = ~evaluated.failed if evaluated.failures else slice(None)
            return misfit.whitened(evaluated, residuals)[:, sound], sound

        if sensor.family == STUDENT_T:
            settle_student(residuals, reweighted, analysis.update_data)
        misfits, sound = sound_misfits()
        first = self.fixed_step(0, 0.0)
        straight = not first and self.is_straight(evaluated, members, misfits, model)
        choose_step = _safe_step if straight else adaptive_step
        step, done, steps = first or choose_step(misfits, 0.0), 0.0, 0

        # After several steps a line through the final members judges the data best; the prediction's own standard
        # coordinates ride along for that. They have no place, so a local analysis cannot carry them.
        size, refits = len(members), step < 1 and self.atlas is None
        if refits:
            members = np.vstack([members, math.sqrt(self.members - 1) * coordinates_of(members)])
        else:
            (nis, log_determinant), log_constant = analysis.evidence(misfits), misfit.log_constant
        while True:
            moving = members[:, sound]
            noise = matched(rng.normals(*misfits.shape), moving[:size]) if self.stochastic else None
            moved = analysis.update(moving, misfits if step == 1 else math.sqrt(step) * misfits, noise)
            members = _with_failed_redrawn(moved, evaluated.failed, rng) if evaluated.failures else moved
            done, steps = 1.0 if step == 1 - done else done + step, steps + 1
            if done < 1 or refits:
                evaluated = model.evaluate(sensor, members[:size], model.row)
                residuals = misfit.residuals(evaluated)
                misfits, sound = sound_misfits()
            if done >= 1:
                break
            step = self.fixed_step(steps, done) or choose_step(misfits, done)
        if refits:
            nis, log_determinant = linear_evidence(misfits, members[size:, sound])
            log_constant = misfit.log_constant
        return Ensemble(members[:size], nis, steps), log_constant - (nis + log_determinant) / 2

    def is_straight(self, sensor: Conditional, members: Matrix, misfits: Matrix, model: BoundModel) -> bool:
        """Whether one update does all that many would. An opaque function is tried between the members."""
        part, affine = sensor.part, self.affine[sensor.part.first]
        if part.family not in (GAUSSIAN, STUDENT_T) or not part.spread.shared or model.space.distorts:
            return False
        if affine is not None or sensor.failures or adaptive_step(misfits, 0.0) == 1:
            return bool(affine)
        points, values = ((each + np.roll(each, 1, axis=1)) / 2 for each in (members, sensor.values))
        bends = abs(part.function(points, model.row.values) - values).max(axis=1)
        return bool((bends <= 1e-9 * np.ptp(sensor.values, axis=1) + 1e-14 * abs(values).max(axis=1)).all())

    def backward(
        self, filtered: Ensemble, predicted: Ensemble, smoothed: Ensemble, model: BoundModel, row: Row, rng: Random
    ) -> Ensemble:
        """Where the filter is only approximate, the smoothed members count as noisy data about the predicted ones.

        An exact regression would run the transition in reverse, and magnify whatever errors it had damped.
        """
        if not (looseness := self.looseness(filtered)):
            return super().backward(filtered, predicted, smoothed, model, row, rng)
        members, ahead = unrolled(filtered.members, model), unrolled(predicted.members, model)
        means, variances = moments_of(ahead)
        sds = np.where(variances > (1e-14 * means) ** 2, looseness * np.sqrt(variances), np.inf)[:, None]
        targets = wrapped(smoothed.members - means[:, None], model.space.periods) / sds
        noise = matched(rng.normals(*ahead.shape), members)
        members = self.among_unknowns.update(members, anomalies_of(ahead) / sds, noise - targets)
        model.space.confine(members)
        return smoothed._replace(members=members)

    def looseness(self, filtered: Ensemble) -> float:
        """That noise, as a fraction of the spread."""
        return 0.0 if self.atlas is None else 1 / math.sqrt(self.members)

    @cached_property
    def among_unknowns(self) -> Analysis:
        atlas = self.atlas
        return Analysis() if atlas is None else LocalAnalysis(atlas.localization, atlas.unknowns, atlas.unknowns)


def _safe_step(misfits: Matrix, done: float) -> float:
    """A straight sensor needs no tempering, but shrinking the spread too far at once would lose its digits."""
    return min(1e8 / (float(moments_of(misfits)[1].sum()) + 1e-300), 1 - done)


def _with_failed_redrawn(sound: Matrix, failed: np.ndarray, rng: Random) -> Matrix:
    members = np.empty((len(sound), len(failed)))
    members[:, ~failed] = sound
    return redraw_failed(members, failed, rng)
