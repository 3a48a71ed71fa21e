"""How much of the Nile's variation is noise? Two variances by maximum likelihood, and by their posterior."""

from matplotlib import pyplot as plt
from scipy import stats

import seqbayes as sb

model = sb.Model(
    state={"level": stats.norm(0, 1e7**0.5)},
    parameters={"drift": stats.lognorm(2, scale=1e4), "scatter": stats.lognorm(2, scale=1e4)},
    transition=sb.Transition(lambda level: level, sb.Gaussian(cov="drift")),
    sensors=sb.Sensor("volume", lambda level: level, sb.Gaussian(cov="scatter")),
)
data, method = sb.open_observations("data/nile.csv"), sb.KalmanFilter()

found = sb.fit(model, data, method, start={"drift": 1, "scatter": 1e7})  # each about 1,000 times off
print(found)
river = sb.run(found.model, data, method)
draws = sb.sample(model, data, method, draws=250, rng=0).posterior

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), width_ratios=[2, 1], layout="constrained")
left.plot(data.time, data.volume, ".", color="0.4", label="observed")
left.plot(river.time, river.level, label="filtered level")
band = river.level - 1.645 * river.level_sd, river.level + 1.645 * river.level_sd
left.fill_between(river.time, *band, alpha=0.25, label="90% interval")
left.set(xlabel="year", ylabel="flow at Aswan (10⁸ m³)")
left.legend()
right.loglog(draws.drift.values.ravel(), draws.scatter.values.ravel(), ".", ms=2, alpha=0.4, label="posterior")
right.plot(*found.parameters.values(), "k+", ms=14, mew=2, label="maximum likelihood")
right.set(xlabel="variance of the level's drift", ylabel="variance of the scatter")
right.legend(loc="lower left")
figure.savefig("nile_fit.png", dpi=80)
