"""Predator and prey equations, calibrated on twenty-one years of the Hudson's Bay Company's pelts."""

import numpy as np
from matplotlib import pyplot as plt
from scipy import stats

import seqbayes as sb


def rates(hares, lynxes, birth, predation, death, feeding):
    return (birth - predation * lynxes) * hares, (feeding * hares - death) * lynxes


def positive(mean, sd):
    return sb.Variable(stats.norm(mean, sd), bounds=(0, None))


model = sb.Model(
    state={"hares": stats.lognorm(1, scale=10), "lynxes": stats.lognorm(1, scale=10)},
    parameters={
        "birth": positive(1, 0.5),
        "predation": positive(0.05, 0.05),
        "death": positive(1, 0.5),
        "feeding": positive(0.05, 0.05),
    },
    transition=sb.ODE(rates),
    sensors=sb.Sensor(["hare", "lynx"], lambda hares, lynxes: (hares, lynxes), noise=sb.LogNormal(sd=0.25)),
)
pelts = sb.open_observations("data/lynx_hare.csv")

results = {
    "unscented": sb.invert(model, pelts, sb.UnscentedKalmanInversion()),
    "ensemble": sb.invert(model, pelts, sb.EnsembleKalmanInversion(100), rng=0),
    "unscented, refined": sb.invert(model, pelts, sb.UnscentedKalmanInversion(), refine=4000),
}
years = np.linspace(1900, 1920, 161)
paths, _ = sb.simulate(model, years, parameters=results["ensemble"]["posterior"], rng=0)

names = list(model.parameters)
figure, axes = plt.subplot_mosaic([["paths"] * 4, names], figsize=(10, 5.5), layout="constrained")
for state, seen, colour in (("hares", "hare", "C4"), ("lynxes", "lynx", "C5")):
    band = paths[state].quantile([0.05, 0.95], ["chain", "draw"])
    axes["paths"].fill_between(years, *band, color=colour, alpha=0.4, linewidth=0, label=f"{state}, 90% band")
    axes["paths"].plot(pelts.time, pelts[seen], "o", color=colour)
axes["paths"].set(ylabel="thousands of pelts", xticks=range(1900, 1921, 5))
axes["paths"].legend()
for method, result in results.items():
    summary = result["summary"]
    print(method, *(f"{name} {summary[name].item():.3g} ± {summary[f'{name}_sd'].item():.2g}" for name in names))
    for name in names:
        grid = summary[name].item() + summary[f"{name}_sd"].item() * np.linspace(-4, 4, 80)
        density = stats.gaussian_kde(result["posterior"][name].values.ravel())(grid)
        axes[name].plot(grid, density, label=f"{method}: {summary.runs.item():,.0f} runs")
        axes[name].set(xlabel=name, yticks=[])
figure.legend(*axes["birth"].get_legend_handles_labels(), loc="outside lower center", ncols=3)
figure.savefig("lynx_hare.png", dpi=80)
