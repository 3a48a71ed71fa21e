"""Each posterior is the next row's prior. After 1,000 rows the particles still agree with all the data at once."""

import numpy as np
from matplotlib import pyplot as plt
from scipy import stats

import seqbayes as sb

model = sb.Model(
    parameters={"peak": stats.lognorm(1, scale=10), "decay": stats.lognorm(1, scale=0.01)},
    sensors=sb.Sensor("clicks", lambda peak, decay, t: peak * np.exp(-decay * t), sb.Poisson()),
)
_, data = sb.simulate(model, np.arange(1, 1001), parameters={"peak": 6, "decay": 0.003}, rng=0)

row_by_row = sb.run(model, data, sb.ParticleFilter(1000), rng=0, keep=["quantiles", "members"])
at_once = sb.sample(model, data, draws=500, rng=0).posterior

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
low, middle, high = row_by_row.decay_quantiles.sel(quantile=[0.05, 0.5, 0.95]).transpose("quantile", ...)
left.loglog(data.time, middle, label="median")
left.fill_between(data.time, low, high, alpha=0.25, label="90% interval")
left.axhline(0.003, color="k", linestyle=":", label="truth")
left.set(xlabel="rows seen", ylabel="decay")
left.legend()
last, bins = row_by_row.isel(time=-1), np.histogram_bin_edges(1000 * at_once.decay, 20)
right.hist(1000 * last.decay_members, bins, weights=last.weight, density=True, alpha=0.4, label="row by row")
right.hist(1000 * at_once.decay.values.ravel(), bins, density=True, histtype="step", color="k", label="at once")
right.set(xlabel="decay × 1,000, after the last row", ylabel="density")
right.legend()
figure.savefig("posterior_as_prior.png", dpi=80)
