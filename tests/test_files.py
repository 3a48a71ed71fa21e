import gzip
import json
import sys
from datetime import date
from decimal import Decimal
from io import BytesIO, StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from seqbayes.errors import DataError, SeqbayesWarning
from seqbayes.streams.reading.files import open_observations

DATA = Path(__file__).parents[1] / "data"
CLEAN = "date,level,flow\n2024-01-30,1.5,-20\n2024-01-31,,1300\n2024-02-01,0.25,7\n"


def read(text, **options):
    return open_observations(StringIO(text), **options)


def dates(*spelled):
    return np.array(spelled, dtype="datetime64[ns]")


@pytest.fixture
def grid():
    level = (("Date", "site"), np.arange(6, dtype="float32").reshape(3, 2), {"units": "m"})
    period = ("Date", [7.0, 8.0, 9.0], {"units": "seconds"})
    return xr.Dataset({"level": level, "period": period}, {"Date": dates("2024-03", "2024-01", "2024-02")})


# Delimited text


def test_a_clean_file_gives_one_variable_per_column():
    expected = xr.Dataset(
        {"level": ("time", [1.5, np.nan, 0.25]), "flow": ("time", [-20, 1300, 7])},
        {"time": dates("2024-01-30", "2024-01-31", "2024-02-01")},
    )
    xr.testing.assert_identical(read(CLEAN), expected)
    assert read(CLEAN).flow.dtype == np.int64


@pytest.mark.parametrize("name", ["co2", "ferries", "lynx_hare", "nile", "wti"])
def test_the_shipped_data_has_the_values_that_pandas_reads(name):
    data, frame = open_observations(DATA / f"{name}.csv"), pd.read_csv(DATA / f"{name}.csv")
    assert list(data) == list(frame.columns[1:])
    for column in data:
        assert_array_equal(data[column], frame[column])


EXPORTS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("0.25", '"0,25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": CLEAN.replace(",,", ",NA,").replace(",", "   "),
    "a byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "comments": '# a "gauge, by date\n' + CLEAN.replace("1300\n", "1300\n#checked\n"),
    "a commented header": "# by date\n# " + CLEAN,
    "titles": "Levels by date\nStation,12,\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "padding": CLEAN.replace(",", " , "),
    "a separator after each line": CLEAN.replace("\n", ",\n"),
    "a separator after each row": CLEAN.replace("\n", ",\n").replace("flow,", "flow"),
    "a typeset minus": CLEAN.replace("-20\n", "−20\n"),
    "newest first": "\n".join([CLEAN.split()[0], *CLEAN.split()[:0:-1]]),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_ordinary_export_gives_the_clean_result(export):
    xr.testing.assert_identical(read(EXPORTS[export]), read(CLEAN))


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        (CLEAN.replace(",,", ",MM,"), r"'level' has 'MM' on line 3.*na_values='MM'", {"na_values": "MM"}),
        (CLEAN.replace("1300", '"1,300"'), r"'1,300' on line 3.*thousands=','", {"thousands": ","}),
        (CLEAN.replace("1300", "1\xa0300"), r"line 3.*thousands=' '", {"thousands": " "}),
        (
            EXPORTS["semicolons and decimal commas"].replace("1300", "1.300"),
            r"'1.300' on line 3.*thousands='\.'",
            {"thousands": "."},
        ),
        (CLEAN.replace("flow\n", "flow\nUTC,m,l/s\n"), r"'m' on line 2.*skiprows=\[1\]", {"skiprows": [1]}),
        (CLEAN + "Total,1.75,1287\n", r"'Total' on line 5.*skiprows=\[4\]", {"skiprows": [4]}),
        (CLEAN + "2024-02-02,5\n", r"Line 5 has 2 cells.*skiprows=\[4\]", {"skipfooter": 1}),
        (CLEAN + "2024-02-02,5,5,\n", r"Line 5 has 4 cells", {"nrows": 3}),
        (CLEAN + ",1,2\n", r"'date' has none on line 5", {"skiprows": [4]}),
        (CLEAN.partition("\n")[2], "names=", {"names": ["date", "level", "flow"]}),
        (CLEAN.replace("date", "when"), "'when'.*time=", {"time": "when"}),
        (CLEAN.replace("flow", "level"), "Two columns", {"header": 0, "names": ["date", "level", "flow"]}),
    ],
)
def test_a_doubtful_file_is_refused_until_an_option_settles_it(text, message, options):
    with pytest.raises(DataError, match=message):
        read(text)
    xr.testing.assert_identical(read(text, **options), read(CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no table"),
        ("time,x\n", "no rows"),
        ("time,x\n1,2,5\n2,3,5\n", "Line 2 has 3 cells"),
        ('time,x\n1,"a\n2,b', "Line 2 opens a quote"),
        ("time,x\n1,$5\n2,$6\n", r"'\$5' on line 2"),
        ("time,x\n1,3.2 m/s\n2,4 m/s\n", "'3.2 m/s' on line 2"),
        ("time;x\n1;1.234\n2;987\n", "decimals or thousands"),
        ("time;x\n1;1,234\n2;2,500\n", "thousands=','.*decimal=','"),
        ("time;x\n1;1,5\n2;2.5\n", "'1,5' on line 2"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(text, message):
    with pytest.raises(DataError, match=message):
        read(text)


@pytest.mark.parametrize("option", ["dtype", "na_values", "usecols"])
def test_an_option_for_an_absent_column_is_refused(option):
    with pytest.raises(DataError, match=f"{option}= names 'depth'"):
        read(CLEAN, **{option: {"depth": str}})


def test_an_unknown_option_lists_the_known_ones():
    with pytest.raises(DataError, match=r"no index_col=.*skiprows"):
        read(CLEAN, index_col=0)


def test_usecols_keeps_the_time_and_ignores_the_other_columns():
    assert list(read(CLEAN.replace("1300", "?"), usecols=["level"]).variables) == ["level", "time"]


def test_a_numeric_mark_for_missing_matches_any_spelling():
    assert_array_equal(read("time,x\n1,-999.0\n2,3\n", na_values={"x": -999}).x, [np.nan, 3])


def test_floats_keep_every_digit():
    values = np.random.default_rng(0).normal(size=100).tolist()
    assert read("time,x\n" + "".join(f"0,{value}\n" for value in values)).x.values.tolist() == values


def test_a_class_of_digits_and_letters_is_text_on_request():
    text = "time,quality\n1,3\n2,B\n"
    with pytest.raises(DataError, match=r"dtype=\{'quality': str\}"):
        read(text)
    assert read(text, dtype={"quality": str}).quality.values.tolist() == ["3", "B"]


def test_zero_padded_digits_are_labels_unless_numbers_are_requested():
    text = "time,id\n1,007\n2,7\n"
    with pytest.warns(SeqbayesWarning, match="'007' on line 2"):
        assert read(text).id.values.tolist() == ["007", "7"]
    assert read(text, dtype={"id": float}).id.values.tolist() == [7, 7]


def test_long_ids_stay_distinct():
    text = "time,id\n1,9007199254740993\n2,9007199254740992\n"
    assert read(text).id.values.tolist() == [9007199254740993, 9007199254740992]
    assert read(text + "3,\n").id.values.tolist()[:2] == ["9007199254740993", "9007199254740992"]
    assert read(text + f"3,{10**20 + 1}\n").id.values[2] == "100000000000000000001"


def test_labels_that_resemble_gaps_or_comments_are_kept():
    assert read("id,time\nNA,1\n#12,2\n# a, remark\nZA,3\n").id.values.tolist() == ["NA", "#12", "ZA"]


def test_true_and_false_are_flags():
    assert_array_equal(read("time,on\n1,TRUE\n2,false\n").on.values, [True, False], strict=True)


def test_a_table_without_times_lies_along_row():
    assert read("landmark,x\n6,0.5\n7,1.5\n", time=False).x.sel(row=1) == 1.5


def test_a_compressed_file_in_another_encoding_opens(tmp_path):
    path = tmp_path / "air.csv.gz"
    path.write_bytes(gzip.compress("time,°C\n1,2.5\n".encode("cp1252")))
    with pytest.raises(DataError, match="encoding="):
        open_observations(path)
    assert open_observations(path, encoding="cp1252")["°C"] == 2.5


# Times


@pytest.mark.parametrize(
    ("spelled", "expected"),
    [
        ("2024-01-31T13:30:00+01:00", "2024-01-31T12:30"),
        ("2024-01-31 13:30:00,5 UTC", "2024-01-31T13:30:00.5"),
        ("2024/1/31 1:30 PM", "2024-01-31T13:30"),
        ("1/31/2024 12:05:00 AM", "2024-01-31T00:05"),
        ("31.01.2024 9:05", "2024-01-31T09:05"),
        ("31-Jan-2024", "2024-01-31"),
        ("January 31st, 2024", "2024-01-31"),
        ("Wed, 31 Jan 2024 13:30:00 -0500", "2024-01-31T18:30"),
        ("20240131", "2024-01-31"),
        ("202401311330", "2024-01-31T13:30"),
        ("2024-02", "2024-02-01"),
        ("2024Q2", "2024-04-01"),
    ],
)
def test_dates_in_common_spellings_become_naive_utc(spelled, expected):
    assert_array_equal(read(f"date\tx\n{spelled}\t1\n").time.values, dates(expected), strict=True)


@pytest.mark.parametrize(
    ("spelled", "message"),
    [
        (["01/02/2024", "01/03/2024"], "'01/02/2024' on line 2.*dayfirst="),
        (["13/01/2024", "01/14/2024"], "line 2, day first.*line 3, month first"),
        (["2024-01-12", "2024-13-01"], "'2024-13-01' on line 3"),
        (["31/01/24"], "date_format="),
        (["31-Jan-24"], "date_format="),
        (["12:30:00"], "date_format="),
        (["now"], "date_format="),
        (["31 Jan 2024 10:00 CST"], "date_format="),
        (["2024-01-31T10:00Z", "2024-01-31T11:00"], "line 3, with no time zone"),
    ],
)
def test_dates_are_never_guessed(spelled, message):
    with pytest.raises(DataError, match=message):
        read("date,x\n" + "".join(f"{time},1\n" for time in spelled))


def test_one_telling_date_settles_the_order_of_all():
    assert_array_equal(read("date,x\n01/02/2024,1\n13/02/2024,2\n").time, dates("2024-02-01", "2024-02-13"))


def test_a_stated_order_is_never_swapped():
    assert read("date,x\n01/02/2024,1\n", dayfirst=False).time == dates("2024-01-02")
    with pytest.raises(DataError, match="'13/02/2024' on line 3"):
        read("date,x\n01/02/2024,1\n13/02/2024,2\n", dayfirst=False)


def test_date_format_reads_other_spellings():
    data = read("year,doy,x\n2024,032,1\n", time=["year", "doy"], date_format="%Y %j")
    assert data.time == dates("2024-02-01")


def test_a_two_digit_year_that_lands_in_the_future_is_reported():
    with pytest.warns(SeqbayesWarning, match="1969 to 2068"):
        read("date,x\n29/03/68,1\n", date_format="%d/%m/%y")


def test_spreadsheet_days_are_dates_on_request():
    with pytest.warns(SeqbayesWarning, match="date_format='excel'"):
        read("date,x\n45322.5,1\n")
    assert read("date,x\n45322.5,1\n", date_format="excel").time == dates("2024-01-31T12")


def test_numeric_times_stay_numbers():
    assert read("Year,x\n1871,1\n").time.values.tolist() == [1871]
    assert read("time,x\n20000101,1\n").time.values.tolist() == [20000101]
    assert read("time;x\n0,5;1\n").time.values.tolist() == [0.5]


def test_calendar_columns_make_one_time():
    text = "#YY MM DD hh mm wind\n#yr mo dy hr mn m/s\n2022 06 05 13 00 MM\n2022 06 05 12 50 3.0\n"
    data = read(text, time=["YY", "MM", "DD", "hh", "mm"], na_values="MM")
    assert_array_equal(data.time, dates("2022-06-05T12:50", "2022-06-05T13:00"))
    assert_array_equal(data.to_dataarray(), [[3, np.nan]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("year,month,day\n2023,2,29\n", "'2023 2 29' on line 2"),
        ("year,month,day,hour\n2023,2,1,1230\n", "no hour"),
        ("year,quarter\n2023,2\n", "a year and a month"),
    ],
)
def test_impossible_calendar_columns_are_refused(text, message):
    with pytest.raises(DataError, match=message):
        read(text, time=text.split()[0].split(","))


def test_a_year_beside_a_month_is_reported():
    with pytest.warns(SeqbayesWarning, match=r"time=\['year', 'month'\]"):
        read("year,month,x\n2024,2,1\n")


def test_a_date_beside_a_time_needs_a_choice():
    text = "date,time,x\n2024-01-31,13:30,1\n"
    with pytest.raises(DataError, match=r"time=\['date', 'time'\]"):
        read(text)
    assert read(text, time=["date", "time"]).time == dates("2024-01-31T13:30")
    assert read(text, time="date").original_time == "13:30"


def test_rows_that_share_a_time_keep_their_order():
    assert read("time,x\n2,1\n1,2\n2,3\n1,4\n").x.values.tolist() == [2, 4, 1, 3]


def test_a_newest_first_log_is_reversed_within_a_time_too():
    assert read("time,x\n2,4\n2,3\n1,2\n1,1\n").x.values.tolist() == [1, 2, 3, 4]


# DataFrames


def test_a_zoned_index_is_the_time_and_the_frame_is_left_alone():
    frame = pd.DataFrame({"x": [1.0]}, pd.DatetimeIndex(["2024-07-01 12:00"], tz="Europe/Oslo"))
    data = open_observations(frame)
    data.x[0] = 2
    assert data.time == dates("2024-07-01T10")
    assert frame.index.name is None and frame.x.iloc[0] == 1


@pytest.mark.parametrize("index", [pd.period_range("2024-02", periods=1, freq="M"), [date(2024, 2, 1)]])
def test_periods_and_dates_are_times(index):
    assert open_observations(pd.DataFrame({"x": [1]}, index)).time == dates("2024-02-01")


def test_a_multiindex_gives_one_row_per_record():
    frame = pd.DataFrame({"id": ["b", "a", "a"], "time": [1, 0, 1], "x": [1, 2, 3]})
    data = open_observations(frame.set_index(["id", "time"]))
    assert data.id.values.tolist() == ["a", "b", "a"]
    assert data.x.values.tolist() == [2, 1, 3]


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1, 2], "Int64", np.array([1, 2])),
        ([1, None], "Int64", np.array([1, np.nan])),
        ([1, None], "Float32", np.array([1, np.nan], "float32")),
        ([True, None], "boolean", np.array([1, np.nan])),
        ([1.5, None], "double[pyarrow]", np.array([1.5, np.nan])),
        ([1, 2], "category", np.array([1, 2])),
        ([Decimal("1.5"), None], object, np.array([1.5, np.nan])),
        (["007", "7"], "category", np.array(["007", "7"], object)),
        (["007", "7"], "string[pyarrow]", np.array(["007", "7"], object)),
    ],
)
def test_extension_columns_become_plain_numpy(values, dtype, expected):
    frame = pd.DataFrame({"time": [0, 1], "x": pd.Series(values, dtype=dtype)})
    assert_array_equal(open_observations(frame).x.data, expected, strict=True)


def test_numbers_that_arrive_as_text_are_reported():
    with pytest.warns(SeqbayesWarning, match="'x' holds numbers"):
        open_observations(pd.DataFrame({"time": [0, 1, 2], "x": ["1.5", ".", "2.5"]}))


def test_parquet_keeps_long_ids_beside_gaps(tmp_path):
    ids = pd.array([2**53 + 1, None], "Int64")
    pd.DataFrame({"id": ids}, dates("2024-01", "2024-02")).to_parquet(tmp_path / "ids.parquet")
    data = open_observations(tmp_path / "ids.parquet")
    assert data.id.values[0] == "9007199254740993"
    assert_array_equal(data.time, dates("2024-01", "2024-02"))


# Datasets


@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.parametrize("name", ["grid.nc", "grid.zarr"])
def test_arrays_keep_their_units_and_are_lazy_only_with_chunks(grid, tmp_path, name, chunks):
    if chunks is not None:
        pytest.importorskip("dask")
    path = tmp_path / name
    grid.to_netcdf(path) if name.endswith("nc") else grid.to_zarr(path, consolidated=False)
    data = open_observations(path, chunks=chunks)
    assert (data.level.chunks is None) == (chunks is None)
    xr.testing.assert_identical(data, grid.rename(Date="time").sortby("time"))
    assert data.level.dtype == np.float32


def test_a_netcdf_file_can_be_replaced_once_read(grid, tmp_path):
    grid.to_netcdf(tmp_path / "grid.nc")
    data = open_observations(tmp_path / "grid.nc")
    (grid * 0).to_netcdf(tmp_path / "grid.nc")
    assert data.level.sum() == 15


def test_a_model_calendar_survives(tmp_path):
    days = xr.date_range("2001-02-29", periods=2, calendar="360_day", use_cftime=True)
    xr.Dataset({"x": ("time", [2, 1])}, {"time": days[::-1]}).to_netcdf(tmp_path / "model.nc")
    assert open_observations(tmp_path / "model.nc").indexes["time"].equals(days)


def test_a_time_variable_becomes_the_dimension():
    records = xr.Dataset({"time": ("obs", [2.0, 1.0], {"units": "s"}), "x": ("obs", [5, 6])}, {"obs": [8, 9]})
    data = open_observations(records)
    assert data.sizes == {"time": 2}
    assert data.x.sel(time=1) == 6 and data.obs.sel(time=1) == 9
    assert data.time.units == "s"
    xr.testing.assert_identical(open_observations(data), data)


def test_a_dataset_without_times_stays_as_it_is():
    static = xr.Dataset({"x": ("site", [1.0, 2.0])})
    xr.testing.assert_identical(open_observations(static), static)


def test_a_zarr_store_with_pickled_arrays_is_refused(grid, tmp_path):
    grid.to_zarr(tmp_path / "grid.zarr", zarr_format=2, consolidated=False)
    metadata = tmp_path / "grid.zarr" / "level" / ".zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"filters": [{"id": "pickle"}]}))
    with pytest.raises(DataError, match="pickled"):
        open_observations(tmp_path / "grid.zarr")


@pytest.mark.parametrize(("module", "extra"), [("zarr", "zarr"), ("pyarrow", "parquet")])
def test_a_missing_extra_says_what_to_install(monkeypatch, tmp_path, module, extra):
    (tmp_path / f"data.{extra}").mkdir()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DataError, match=rf"pip install 'seqbayes\[{extra}\]'"):
        open_observations(tmp_path / f"data.{extra}")


@pytest.mark.parametrize("name", ["data.nc", "data.parquet", "data.csv.gz"])
def test_an_absent_or_damaged_file_is_named(tmp_path, name):
    with pytest.raises(DataError, match=f"{name}: No such file"):
        open_observations(tmp_path / name)
    (tmp_path / name).write_text("damaged")
    with pytest.raises(DataError, match=f"Cannot read .*{name}"):
        open_observations(tmp_path / name)


def test_a_binary_file_object_is_refused():
    with pytest.raises(DataError, match="text mode"):
        open_observations(BytesIO(CLEAN.encode()))
