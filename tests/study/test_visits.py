"""The order of visits."""

import math
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_retseg.study.visits import VisitOrderError, are_dates, order_visits


@pytest.mark.parametrize(
    "expected",
    [
        ["-3", "0", "2", "10", "10.5"],
        ["V1", "v 2", "V10"],
        ["visit-1", "visit-2", "visit-10"],
        ["Baseline", "1 month", "6 months", "12 months"],
        ["week -2", "baseline", "week 4"],
        ["baseline", "follow-up"],
        ["2020-12-31", "2021-01-01 08:00:00", "2021-01-01T09:30"],
        ["20201231", "20210101"],
        ["25/12/2020", "03/04/2021", "02/05/2021"],
        ["12/25/2020", "03/04/2021", "05/02/2021"],
        ["03.04.2020", "04.03.2021"],
        ["9 Mar 2020", "1 Apr 2020"],
        ["baseline", "2021-05-01"],
        ["screening"],
        [],
    ],
)
def test_visits_sort_by_number_or_date(expected):
    assert list(order_visits([*reversed(expected), "", *expected])) == expected


@pytest.mark.parametrize(
    "labels",
    [
        ["03/04/2021", "04/03/2021"],
        ["before", "after"],
        ["baseline", "screening"],
        ["6 weeks", "3 months"],
        ["1", "2021-01-01"],
        ["1.1", "1.10"],
        ["baseline", "month 0"],
    ],
)
def test_an_ambiguous_order_is_refused(labels):
    with pytest.raises(VisitOrderError, match=f"ambiguous.*{labels[0]}"):
        order_visits(labels)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.dates(date(1980, 1, 1), date(2060, 1, 1)), min_size=2, max_size=5, unique=True),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y"]),
)
def test_dates_are_ordered_correctly_or_refused(dates, date_format):
    expected = [day.strftime(date_format) for day in sorted(dates)]
    try:
        assert list(order_visits(expected)) == expected
        assert are_dates(expected)
    except VisitOrderError:
        assert date_format not in ("%Y-%m-%d", "%d %b %Y")


def test_dates_are_in_years():
    first, second = order_visits(["2020-01-01", "2022-07-02"]).values()
    assert second - first == pytest.approx(2.5, abs=0.01)


def test_an_interval_that_depends_on_the_date_format_is_unknown():
    times = order_visits(["01/03/2021", "01/02/2021"])  # a month, or a day
    assert list(times) == ["01/02/2021", "01/03/2021"]
    assert all(math.isnan(time) for time in times.values())
