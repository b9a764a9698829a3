import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_retseg import RetsegError
from napari_retseg.core.units import (
    check_disc_radius,
    check_pixel_size,
    parse_number,
    parse_pixel_size,
)


@given(st.integers(-(10**6), 10**6), st.sampled_from(".,"))
def test_a_comma_or_a_point_is_decimal(hundredths, mark):
    assert parse_number(f" {hundredths / 100:.2f} ".replace(".", mark)) == hundredths / 100


@pytest.mark.parametrize("text", ["12,5", "12.5 µm", "12,5um/px", "0,0125 mm", "1.25E1 microns"])
def test_spellings_of_one_pixel_size(text):
    assert parse_pixel_size(text) == 12.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0.0125", "millimetres, give 12.5"),
        ("12500", "nanometres, give 12.5"),
        ("1,250", "1.250 or 1250"),
        ("-3", "positive"),
        *((text, "must be a number") for text in ["", "nan", "1e999", "1,2,5", "1_2", "12 cm"]),
    ],
)
def test_what_is_no_pixel_size_is_refused_with_its_cause(text, cause):
    with pytest.raises(RetsegError, match=cause):
        parse_pixel_size(text)


def test_sizes_are_judged_against_the_field_of_view():
    check_pixel_size((14, 14), fov_diameter=4000)  # ultra-widefield
    with pytest.raises(RetsegError, match="175 mm across"):
        check_pixel_size((12.5, 125), fov_diameter=1400)
    check_disc_radius(65, fov_diameter=4000)
    with pytest.raises(RetsegError, match="radius of 3 pixels"):
        check_disc_radius(3, fov_diameter=540)
