import io
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from matplotlib.image import imread
from reference import ROOT

import seqbayes as sb
from seqbayes.cli.loading import METHODS, ModelFile
from seqbayes_command import main

MODEL = """
from scipy import stats
import seqbayes as sb

sensor = sb.Sensor("y", lambda x: x, sb.Gaussian(sd=1))
walk = sb.Transition(lambda x: x, sb.Gaussian(sd=1), step=1)
model = sb.Model({"x": stats.norm(0, 1)}, transition=walk, sensors=sensor)
level = sb.Model(parameters={"x": stats.norm(0, 1)}, sensors=sensor)
offset = sb.Model(parameters=level.parameters, sensors=sb.Sensor("y", lambda x, u: x + u, sb.Gaussian(sd=1)))
mine = sb.ParticleFilter(300)
"""
ROWS = "time,y\n0,1.5\n1,\n2,2\n3,3\n"
MEANS = [0.75, 0.75, 23 / 14, 2.5]
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="a forked process needs no time to start")
pytestmark = pytest.mark.filterwarnings("always::seqbayes.SeqbayesWarning", "ignore:.*use of fork")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("m.py").write_text(MODEL)
    Path("d.csv").write_text(ROWS)


def call(command, stdin=None, status=0):
    outcome = CliRunner().invoke(main, command.split(), stdin, catch_exceptions=False)
    assert outcome.exit_code == status, outcome.stderr
    return outcome


def table(outcome):
    return pd.read_csv(io.StringIO(outcome.stdout))


def fleet(rows):
    rng = np.random.default_rng(0)
    lines = [f"{k // 3},{'abc'[k % 3]},{rng.normal():.4f}\n" for k in range(rows)]
    return ["time,boat,y\n", *lines]


def forked(command, stdin, stdout=None):
    def work():
        sys.stdin = open(stdin)  # noqa: PTH123, SIM115
        sys.stdout = sys.stdout if stdout is None else open(stdout, "w")  # noqa: PTH123, SIM115
        main(command.split())

    (process := multiprocessing.get_context("fork").Process(target=work, daemon=True)).start()
    return process


def test_a_file_and_standard_input_give_the_closed_form_in_the_same_text():
    whole = call("run m.py d.csv")
    np.testing.assert_allclose(table(whole).x, MEANS)
    assert call("run m.py -", ROWS).stdout == whole.stdout


def test_json_lines_in_give_json_lines_out():
    lines = '{"time": 0, "y": 1.5}\n\n{"time": 1, "y": null}\n'
    lines += '{"y": "2", "time": 2, "note": "fine"}\n{"time": 3, "y": 3}'
    results = [json.loads(line) for line in call("run m.py -", lines).stdout.splitlines()]
    np.testing.assert_allclose([each["x"] for each in results], MEANS)
    assert results[1]["nis"] is None
    call("run m.py - -o a.nc", lines)
    np.testing.assert_allclose(xr.load_dataset("a.nc").x, MEANS)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\ufefftime;y\r\n0;1,5\r\n1;\r\n;\r\n2;2\r\n3;3,0\r\n", ""),
        ("The y gauge over time\nStation,12\n\ntime , y,\n0, 1.5,\n# checked\n1,NA,\n2,2,\n3,3,\n", ""),
        ("# time y\n0  1.5\n1 MM\n2\t2\n3 3\n", "--read na_values=MM"),
        ("t|y\ns|m\n0|1.5\n1|-99.0\n2|2\n3|3\n", "--time t --read na_values=-99 --read skiprows=[1]"),
        ("date,y\n01/02/2024 00:00:00,1.5\n1/2/2024 0:00:01,\n1/2/2024 0:00:02,2\n1/2/2024 0:00:03,3",
         "--read dayfirst=True"),
    ],
)  # fmt: skip
def test_ordinary_exports_are_read_as_they_arrive(text, options):
    np.testing.assert_allclose(table(call(f"run m.py - {options}", text)).x, MEANS)


@pytest.mark.parametrize("output", ["a.nc", "a.zarr"])
def test_an_output_holds_what_the_library_returns(output):
    Path("f.csv").write_text("".join(fleet(30)))
    for _ in range(2):
        call(f"run m.py f.csv -m particle:200,proposal=bootstrap --series boat --seed 4 -o {output}")
    method = sb.ParticleFilter(200, "bootstrap")
    expected = sb.run(ModelFile("m.py").model, sb.open_observations("f.csv"), method, series="boat", rng=4)
    xr.testing.assert_equal(sb.open_observations(output).set_xindex("boat"), expected)


def test_every_method_has_a_name():
    methods = [each for each in vars(sb).values() if isinstance(each, type) and issubclass(each, sb.Filter)]
    assert {each.__name__ for each in methods} - {"Filter"} <= {*METHODS.values()}
    assert all(name in call("run --help").stdout for name in METHODS)


def test_the_other_commands_give_their_closed_forms():
    assert table(call("smooth m.py d.csv --plot a.png")).x[2] == pytest.approx(2.0)
    assert imread("a.png").std() > 0
    assert table(call("smooth m.py d.csv --lag 0")).x[2] == pytest.approx(MEANS[2])
    assert table(call("invert m.py:level d.csv --plot a.svg")).x[0] == pytest.approx(6.5 / 4, abs=0.01)
    call("sample m.py:level d.csv --seed 0 --draws 500 --chains 2 -o a.nc")
    assert xr.load_dataset("a.nc", group="posterior").x.shape == (2, 500)
    assert "2.16" in call("fit m.py:level d.csv -o a.csv").stdout
    assert pd.read_csv("a.csv").estimate[0] == pytest.approx(6.5 / 3, abs=1e-4)
    Path("truth.csv").write_text("time,x\n0,1\n1,1\n2,1\n3,1\n")
    assert "mine" in call("compare m.py d.csv -m kalman -m mine --truth truth.csv -o b.nc --plot b.png").stdout
    assert xr.load_dataset("b.nc").x_rmse[0] == pytest.approx(np.sqrt(np.mean((np.array(MEANS) - 1) ** 2)))


def test_an_accent_makes_one_label_however_it_is_composed():
    Path("f.csv").write_bytes(rows := "time,y,boat\n0,1.5,Zo\u00eb\n2,2,Zoe\u0308\n".encode())
    for outcome in (call("run m.py - --series boat", rows), call("run m.py f.csv --series boat")):
        assert table(outcome).x[1] == pytest.approx(MEANS[2])


def test_a_label_stays_text_in_a_spreadsheet():
    rows = 'time,y,boat\n0,1,=1+1\n0,1,@a\n0,1,"a,""b"""\n0,1,007\n'
    Path("f.csv").write_text(rows)
    for outcome in (call("run m.py - --series boat", rows), call("run m.py f.csv --series boat --text boat")):
        assert list(table(outcome).boat) == ["'=1+1", "'@a", 'a,"b"', "007"]


@pytest.mark.parametrize(
    ("command", "stdin", "status", "cause"),
    [
        ("run none.py d.csv", None, 2, "none.py is no Python file"),
        ("run m.py:other d.csv", None, 1, "choose from model, level"),
        ("run m.py none.csv", None, 1, "none.csv"),
        ("run m.py d.csv -m best", None, 2, "none of ukf"),
        ("run m.py d.csv -m particle:0", None, 2, "particles="),
        ("run m.py d.csv -o d.csv", None, 2, "also an input"),
        ("run m.py d.csv -o a.xlsx", None, 2, "must end in"),
        ("run m.py d.csv --lateness 3", None, 2, "sorted first"),
        ("run m.py d.csv --checkpoint c.nc -o a.nc", None, 2, ".csv or .jsonl"),
        ("run m.py - --plot a.png", ROWS, 2, "all the rows"),
        ("run m.py -", "when,y\n0,1\n", 1, "no line names both"),
        ("run m.py -", "time,y\n0,1\n1,2,3\n", 1, "line 3: it has 3 cells"),
        ("run m.py -", "time,y\n0,MM\n", 1, "na_values="),
        ("run m.py:offset -", 'time,y,u\n0,1,"1,200.5"\n', 1, "no plain number"),
        ("run m.py -", "time;y\n0;1.234\n", 1, "decimal=."),
        ("run m.py -", "time,y\n01/02/2024,1\n", 1, "dayfirst="),
        ("run m.py -", "time,y\n1,1\n0,1\n", 1, "line 3: at time 0: time runs backwards"),
        ("run m.py -", '{"time": 0, "y": 1}\n{"time"', 1, "line 2: it is no JSON"),
        ("run m.py -", b"time,y\n0,\xff\n", 1, "encoding="),
    ],
)
def test_an_error_takes_one_line(command, stdin, status, cause):
    [line] = call(command, stdin, status).stderr.splitlines()
    assert line.startswith("seqbayes: error: ") and cause in line


def test_a_failed_run_leaves_the_earlier_output():
    Path("a.csv").write_text("earlier")
    call("run m.py - -o a.csv", ROWS + "4,inf\n", status=1)
    assert Path("a.csv").read_text() == "earlier"
    assert sorted(each.name for each in Path().iterdir() if each.name != "__pycache__") == [
        "a.csv",
        "d.csv",
        "m.py",
    ]


def test_late_rows_are_fitted_in_and_bad_ones_may_be_skipped():
    outcome = call("run m.py - --lateness 2 --skip-bad-rows", "time,y\n2,2\n0,1.5\n-1,7\n2,?\n3,3\n")
    assert table(outcome).x.iloc[-1] == pytest.approx(MEANS[-1])
    assert [line.split(": ")[2] for line in outcome.stderr.splitlines()] == ["skipped line 4", "skipped line 5"]


RESUMABLE = "run m.py - -m mine --series boat --seed 1"


@pytest.mark.parametrize("restart", [1, 31, 29, 12], ids=["from the start", "where it ended", "a tail", "a part"])
def test_a_feed_may_be_taken_up_at_any_recent_row(restart):
    lines, command = fleet(45), f"{RESUMABLE} --checkpoint c.nc -o a.csv"
    call(command, "".join(lines[:31]))
    for end in (40, 46, 46):
        call(command, "".join([lines[0], *lines[restart:end]]))
    assert Path("a.csv").read_text() == call(RESUMABLE, "".join(lines)).stdout


def test_a_file_that_grows_is_taken_up_where_it_ended():
    for end in (10, 31):
        Path("f.csv").write_text("".join(fleet(30)[:end]))
        call("run m.py f.csv --series boat --checkpoint c.nc -o a.csv")
    assert Path("a.csv").read_text() == call("run m.py f.csv --series boat").stdout


def test_a_restart_that_does_not_fit_is_refused_and_changes_nothing():
    lines, command = fleet(12), f"{RESUMABLE} --checkpoint c.nc -o a.csv"
    call(command, text := "".join(lines))
    before = Path("a.csv").read_bytes(), Path("c.nc").read_bytes()
    for other, stdin, cause in [
        (command, text.replace(lines[5], "1,b,9\n"), "differ"),
        (command.replace("seed 1", "seed 2"), text, "--seed 1, not 2"),
        (command.replace("mine", "ukf"), text, "ParticleFilter"),
        (command.replace("a.csv", "b.csv"), text, "wrote to a.csv"),
        (command.replace("c.nc", "d.nc"), text, "move it away"),
    ]:
        assert cause in call(other, stdin, status=1).stderr
    assert (Path("a.csv").read_bytes(), Path("c.nc").read_bytes()) == before


@needs_fork
def test_a_run_killed_at_fifty_random_moments_writes_the_output_of_an_unbroken_one():
    text = "".join(lines := fleet(600))
    expected, output, rng = call(RESUMABLE, text).stdout, Path("a.csv"), np.random.default_rng(0)
    command = f"{RESUMABLE} --checkpoint c.nc --every 0.001 -o a.csv"
    for kills, size in enumerate(np.sort(rng.uniform(0, 0.85 * len(expected), 50))):
        pipe, feeder = os.pipe()  # which stays open, so that the run cannot end before it is killed
        os.write(feeder, "".join(lines[: int(600 * size / len(expected)) + 20 + kills]).encode())
        modified = output.stat().st_mtime_ns if output.exists() else 0
        process, deadline = forked(command, pipe), time.monotonic() + 60
        while not (output.exists() and output.stat().st_mtime_ns > modified and output.stat().st_size >= size):
            assert process.is_alive() and time.monotonic() < deadline
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.01))
        process.kill(), process.join(), os.close(pipe), os.close(feeder)
        assert process.exitcode == -signal.SIGKILL
    assert sb.Stream.load("c.nc", ModelFile("m.py").model).attrs["written"] > len(expected) / 2
    call(command, text)
    assert output.read_text() == expected
    assert not list(Path().glob(".*partial"))


@needs_fork
def test_a_row_is_answered_before_the_next_arrives_and_a_signal_saves_the_checkpoint():
    expected = call("run m.py -", ROWS).stdout.splitlines(keepends=True)
    (pipe, feeder), (answers, outlet) = os.pipe(), os.pipe()
    process = forked("run m.py - --checkpoint c.nc --every 1000", pipe, outlet)
    os.close(outlet)
    with open(answers) as lines:  # noqa: PTH123
        os.write(feeder, b"time,y\n0,1.5\n")
        assert [lines.readline(), lines.readline()] == expected[:2]
        time.sleep(0.5)  # until it waits for a row again
        process.terminate(), process.join(), os.close(pipe), os.close(feeder)
    assert process.exitcode == 128 + signal.SIGTERM
    assert call("run m.py - --checkpoint c.nc", ROWS).stdout == "".join(expected[2:])


def test_help_needs_no_numpy():
    code = "import sys, seqbayes_command as c; c.main(['run', '-h'], standalone_mode=False); print(*sys.modules)"
    shown = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True)
    assert "--checkpoint" in shown.stdout and "numpy" not in shown.stdout
    assert sb.__version__ in call("--version").stdout


def test_json_that_is_not_json_lines_is_named():
    assert "a JSON array" in call("run m.py -", '[{"time": 0, "y": 1}]', status=1).stderr
    Path("d.jsonl").write_text('// exported\n{"time": 0, "y": 1}\n')
    assert "line 1: it is no JSON object" in call("smooth m.py d.jsonl", status=1).stderr


def test_a_live_input_in_quotes_is_named():
    assert "'u' is '3' in quotes" in call("run m.py:offset -", '{"time": 0, "y": 1, "u": "3"}', status=1).stderr
