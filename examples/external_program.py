"""Calibrating a program that Python cannot call, by ask and tell.

Each round loads the inversion from its file and saves it again, so it could as well be a batch job of its own.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib import pyplot as plt
from scipy import stats

import seqbayes as sb

# It stands for any executable: it takes a dose's absorption and clearance rates, and prints concentrations.
PROGRAM = """
import math, sys
absorption, clearance, *hours = map(float, sys.argv[1:])
for hour in hours:
    print(f"{10 * (1 - math.exp(-absorption * hour)) * math.exp(-clearance * hour):.6g}")
"""
hours = [0.25, 0.5, 1, 2, 4, 6, 9, 12]
# Made-up measurements.
data = xr.Dataset({"concentration": ("hour", [2.9, 4.6, 6.5, 6.1, 4.7, 2.9, 1.7, 0.8])}, {"hour": hours})
model = sb.Model(
    parameters={"absorption": stats.lognorm(0.7), "clearance": stats.lognorm(0.9, scale=0.25)},
    sensors=sb.Sensor("concentration", noise=sb.Gaussian(sd=0.2), dims="hour"),  # with no function
)


def run_program(absorption, clearance):
    arguments = map(str, [absorption, clearance, *hours])
    process = subprocess.run([sys.executable, "-S", "-c", PROGRAM, *arguments], capture_output=True, text=True)
    return np.full(len(hours), np.nan) if process.returncode else np.array(process.stdout.split(), float)


rounds = []
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "inversion.nc")
    sb.Inversion(model, data, sb.UnscentedKalmanInversion(tolerance=0.01)).save(path)
    while not (inversion := sb.Inversion.load(path, model)).done:
        asked = inversion.ask()
        outputs = [run_program(*each) for each in zip(asked.absorption.values, asked.clearance.values, strict=True)]
        inversion.tell(outputs)
        inversion.save(path)
        rounds.append((asked, outputs))

summary = inversion.result()["summary"]
print(summary.to_dataset()[["absorption", "absorption_sd", "clearance", "clearance_sd", "runs"]].to_pandas())

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
colours = plt.cm.ScalarMappable(plt.Normalize(1, len(rounds)), "viridis_r")
for number, (asked, outputs) in enumerate(rounds, 1):
    left.plot(asked.absorption, asked.clearance, "o", markersize=4, color=colours.to_rgba(number))
    right.plot(hours, np.transpose(outputs), linewidth=1, color=colours.to_rgba(number))
right.plot(hours, data.concentration, "o", color="C3", label="data")
left.set(title="Asked", xlabel="absorption per hour", ylabel="clearance per hour")
right.set(title="Told", xlabel="hours", ylabel="concentration")
right.legend()
figure.colorbar(colours, ax=right, label="round")
figure.savefig("external_program.png", dpi=80)
