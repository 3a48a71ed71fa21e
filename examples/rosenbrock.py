"""A curved posterior under every method, with the cost of each in model runs."""

import warnings

import numpy as np
import xarray as xr
from matplotlib import pyplot as plt
from scipy import stats

import seqbayes as sb

model = sb.Model(
    parameters={"a": stats.norm(0, 10), "b": stats.norm(0, 10)},
    sensors=sb.Sensor(["bend", "place"], lambda a, b: (b - a**2, a), noise=sb.Gaussian(sd=[0.1, 1])),
)
data = xr.Dataset({"bend": 0.0, "place": 1.0})
unscented, ensemble = sb.UnscentedKalmanInversion(), sb.EnsembleKalmanInversion

# Each Kalman method warns that the model is too curved for it, and says so in its result's `doubts`.
with warnings.catch_warnings(action="ignore", category=sb.SeqbayesWarning):
    results = {
        "unscented": sb.invert(model, data, unscented),
        "mean-field ensemble": sb.invert(model, data, ensemble(), rng=0),
        "four equal steps (ES-MDA)": sb.invert(model, data, ensemble(steps=4, update="stochastic"), rng=0),
        "adaptive tempering": sb.invert(model, data, ensemble(scheme="tempering"), rng=0),
        "ALDI": sb.invert(model, data, ensemble(30, scheme="aldi"), rng=0),
    }
results["unscented, refined"] = sb.invert(model, data, unscented, refine=4000, rng=0)
results["ensemble, refined"] = sb.invert(model, data, ensemble(), refine=4000, rng=0)
results["sb.sample"] = sb.sample(model, data, rng=0)

figure, axes = plt.subplots(2, 4, figsize=(11, 5.5), sharex=True, sharey=True, layout="constrained")
ridge = np.linspace(-2.5, 4, 100)
for ax, (name, result) in zip(axes.flat, results.items(), strict=True):
    draws, summary = result["posterior"], result["summary"]
    runs = result.attrs.get("model_runs") or summary.runs.item()
    caption = f"{runs:,.0f} runs, mean of b {summary.b.item():.2f}"
    print(f"{name}: {caption}")
    ax.plot(ridge, ridge**2, color="0.75", zorder=0)
    ax.scatter(draws.a, draws.b, s=5, linewidths=0, color="C1" if result.attrs.get("doubts") else "C0")
    ax.set(xlabel="a", ylabel="b", xlim=(-2.5, 4), ylim=(-5, 13))
    ax.set_title(f"{name}\n{caption}", fontsize=10)
    ax.label_outer()
figure.suptitle(
    "The posterior lies along the grey curve, and its mean of b is 1.76. Orange answers came with a warning."
)
figure.savefig("rosenbrock.png", dpi=80)
