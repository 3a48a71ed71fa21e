"""What pandas' parser would let pass, beyond the first rows that suggest each column's type."""

import io

import numpy as np
import pytest

import seqbayes as sb
from seqbayes.errors import DataError


def read_ending_in(last: str, sep: str = ",", decimal: str = "."):
    rows = "".join(f"{time}{sep}0{decimal}5\n" for time in range(150))
    return sb.open_observations(io.StringIO(f"time{sep}y\n{rows}{last}\n"))


@pytest.mark.parametrize(("sep", "decimal"), [(",", "."), (";", ",")])
def test_floats_keep_their_last_bit(sep, decimal):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=500) * 10.0 ** rng.integers(-300, 300, 500)).tolist()
    rows = "".join(f"{time}{sep}{value!r}\n" for time, value in enumerate(values)).replace(".", decimal)
    assert sb.open_observations(io.StringIO(f"time{sep}y\n{rows}")).y.values.tolist() == values


@pytest.mark.parametrize("cell", ["1e", "1e 5", "1d3", "0x1p3", "1_0", "+nan", "nan(1)", "1.5.2", "-", "."])
def test_a_late_cell_that_is_no_number_is_named(cell):
    with pytest.raises(DataError, match="on line 152, which is not a plain number"):
        read_ending_in(f"150,{cell}")


def test_a_late_point_among_decimal_commas_is_refused():
    with pytest.raises(DataError, match=r"'1\.234' on line 152"):
        read_ending_in("150;1.234", ";", ",")


@pytest.mark.parametrize(("last", "count"), [("150", 1), ("150,1.5,", 3), (",,,,7", 5)])
def test_a_late_row_of_another_width_is_named(last, count):
    with pytest.raises(DataError, match=f"Line 153 has {count} cells"):
        read_ending_in(f",,,,\n{last}")
