"""A forecast of Mauna Loa's CO₂ with intervals, from trailing rows of NaN, beside what then happened."""

from matplotlib import pyplot as plt
from scipy import stats

import seqbayes as sb

weekly = sb.open_observations("data/co2.csv")  # with gaps, up to the end of 2001
weekly.co2.attrs["units"] = "ppm"
known = weekly.where(weekly.time.dt.year < 1997)  # a row of NaN is a request for a forecast

model = sb.models.trend_with_season(
    "co2",
    period=365.25 / 7,
    harmonics=3,
    level_noise=stats.uniform(0, 0.5),
    slope_noise=stats.uniform(0, 0.005),
    season_noise=stats.uniform(0, 0.05),
    sensor_noise=stats.uniform(0, 1),
    start={"level": stats.norm(315, 10)} | dict.fromkeys(["slope", "season", "season_ahead"], stats.norm(0, 3)),
)
fit = sb.fit(model, known, sb.KalmanFilter())
result = sb.run(fit.model, known, sb.KalmanFilter())
print(fit)
print(result.seqbayes.diagnose(known))  # finds a slight correlation from week to week, which the model lacks

future = result.sel(time=slice("1997", None))
inside = abs(future.seqbayes.innovations(weekly).co2.dropna("time")) < stats.norm.ppf(0.95)
print(f"The 90% interval held {float(inside.mean()):.0%} of the next five years' readings.")

ax = result.sel(time=slice("1993", None)).seqbayes.plot("co2", weekly)
ax.axvline(future.time.values[0], color="0.5", linewidth=0.8)
ax.annotate(
    " the filter sees no data from here on", (future.time.values[0], 0.03), xycoords=ax.get_xaxis_transform()
)
plt.savefig("co2.png")
