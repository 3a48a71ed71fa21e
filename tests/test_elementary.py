"""The vectorised elementary functions, against the C library's."""

import numpy as np
import pytest

from seqbayes.kernels.elementary import arctan2_each, exp_each, hypot_each, log1p_each, log_each, sine_each

SPECIAL = np.array([0, 5e-324, 1e-310, 1e-200, 1, 700, 700.5, 709.7, 710, 745, 746, 1e200, 1.7e308, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])


def numbers(seed):
    rng, count = np.random.default_rng(seed), 100_000
    anywhere = rng.choice([-1, 1], count) * 10 ** rng.uniform(-308, 308, count)
    near_one = 1 + rng.normal(size=count) * 10 ** rng.uniform(-16, 0, count)
    special = SPECIAL.repeat(len(SPECIAL)) if seed else np.tile(SPECIAL, len(SPECIAL))
    quarter_turns = np.arange(count) * np.pi / 2
    return np.concatenate(
        [anywhere, near_one, quarter_turns, rng.normal(size=count), rng.uniform(-750, 750, count), special]
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (exp_each, np.exp),
        (log_each, np.log),
        (log1p_each, np.log1p),
        (arctan2_each, np.arctan2),
        (hypot_each, np.hypot),
        (lambda x, out, size: sine_each(x, 0, out, size), np.sin),
        (lambda x, out, size: sine_each(x, 1, out, size), np.cos),
    ],
)
def test_each_is_within_four_units_of_the_last_place(ours, theirs):
    operands = [numbers(seed) for seed in range(theirs.nin)]
    ours(*operands, result := np.empty_like(operands[0]), len(result))
    with np.errstate(all="ignore"):
        expected = theirs(*operands)
    known = ~np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(result), ~known)
    np.testing.assert_array_equal(np.signbit(result[known]), np.signbit(expected[known]))
    np.testing.assert_array_max_ulp(result[known], expected[known], 4)
