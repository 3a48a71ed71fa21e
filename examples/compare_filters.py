"""Three filters on one problem, a field that diffuses round a ring, in three settings. Each filter wins one."""

import warnings

import numpy as np
from matplotlib import pyplot as plt
from scipy import stats

import seqbayes as sb

warnings.simplefilter("ignore", sb.SeqbayesWarning)  # each filter also loses somewhere, and says so


def diffuse(x):
    return 0.8 * x + 0.05 * (np.roll(x, 1) + np.roll(x, -1)) + 0.05


def ring(sites, see):
    return sb.Model(
        state={"x": sb.Variable(stats.norm(0.5, 1), coords={"site": np.arange(sites)})},
        transition=sb.Transition(diffuse, sb.Gaussian(sd=0.5)),
        sensors=sb.Sensor("y", see, sb.Gaussian(sd=0.5), dims="site"),
    )


settings = {
    "2 sites, whose sign is hidden": (2, lambda x: x**2, 150),
    "20 sites, seen directly": (20, lambda x: x, 50),
    "100 sites, seen in saturation": (100, lambda x: 2 * np.tanh(x), 12),
}
figure = plt.figure(figsize=(9, 5.5), layout="constrained")
for row, (title, (sites, see, length)) in zip(figure.subfigures(3), settings.items(), strict=True):
    methods = {
        "particles": sb.ParticleFilter(1000, proposal="bootstrap"),
        "unscented": sb.UnscentedKalmanFilter(),
        "ensemble": sb.EnsembleKalmanFilter(30, localization=sb.Localization({"site": 1}, period={"site": sites})),
    }
    model = ring(sites, see)
    truth, data = sb.simulate(model, length, rng=0)
    comparison = sb.compare(model, data, methods, truth, rng=0)
    print(title, comparison, sep="\n", end="\n\n")
    comparison.seqbayes.plot_scores(["x_rmse", "x_crps", "x_coverage"], ax=row.subplots(1, 3, sharey=True))
    row.suptitle(title)
plt.savefig("compare_filters.png")
