"""Lorenz's ring of weather under five methods, none of them tuned."""

import matplotlib.pyplot as plt
import numpy as np

import seqbayes as sb

model = sb.models.lorenz96()
truth, data = sb.simulate(model, 0.05 * np.arange(400), rng=0)

nearby = sb.Localization({"site": 7.28}, period={"site": 40})
methods = {
    "unscented, 81 points": sb.UnscentedKalmanFilter(),
    "stochastic, 40 members": sb.EnsembleKalmanFilter(40, "stochastic"),
    "transform, 24 members": sb.EnsembleKalmanFilter(24),
    "local transform, 7 members": sb.EnsembleKalmanFilter(7, localization=nearby),
    "transform, 7 members": sb.EnsembleKalmanFilter(7),
}
estimates = sb.compare(model, data, methods, rng=1)
errors = np.sqrt(((estimates.x - truth.x) ** 2).mean("site"))
print(errors.sel(time=slice(5, None)).mean("time").to_pandas().round(2))

figure, (above, below) = plt.subplots(2, sharex=True, figsize=(8, 5.5), height_ratios=[1, 2], layout="constrained")
truth.x.plot(x="time", ax=above, cbar_kwargs={"label": "true x"})
above.set(xlabel="")
for name in methods:
    errors.sel({"method": name}).rolling(time=10, center=True).mean().plot(ax=below, label=name)
below.axhline(1, color="grey", linestyle=":", label="the sensors alone")
below.set(yscale="log", ylim=(0.05, 7), ylabel="RMS error", title="")
figure.legend(loc="outside lower center", ncols=3, frameon=False)
figure.savefig("lorenz96.png", dpi=90)
