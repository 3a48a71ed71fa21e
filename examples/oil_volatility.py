"""The volatility of oil, which no Kalman filter can see: fitted and tracked through a particle filter."""

import numpy as np
from matplotlib import pyplot as plt
from scipy import stats

import seqbayes as sb

price = sb.open_observations("data/wti.csv").price.dropna("time")
data = (100 * np.log(price).diff("time"))[-1000:].to_dataset(name="change")

model = sb.models.stochastic_volatility(
    "change", mu=stats.norm(1, 1), rho=stats.beta(20, 1.5), sigma=stats.halfnorm(scale=0.3)
)
found = sb.fit(model, data, sb.ParticleFilter(400), rng=0)
print(found)

track = sb.run(found.model, data, sb.ParticleFilter(2000), rng=0, keep=["quantiles"])
low, middle, high = np.exp(track.h_quantiles.sel(quantile=[0.05, 0.5, 0.95]) / 2).transpose("quantile", ...)

figure, ax = plt.subplots(figsize=(10, 3.5), layout="constrained")
ax.plot(data.time, abs(data.change), ".", ms=2, color="0.5", label="size of the day's change")
ax.plot(data.time, middle, label="volatility")
ax.fill_between(data.time, low, high, alpha=0.3, linewidth=0, label="90% interval")
ax.set(ylabel="West Texas crude, % a day", ylim=(0, None))
ax.legend(ncols=3)
figure.savefig("oil_volatility.png", dpi=80)
