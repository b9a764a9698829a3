"""Names, definitions and measurements of painted classes."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

import napari_retseg as rs
from napari_retseg.learning.class_definitions import (
    ClassDefinition,
    decode_definitions,
    encode_definitions,
)
from napari_retseg.learning.class_samples import draw_systematic
from napari_retseg.learning.painted_classes import (
    list_class_columns,
    measure_classes_by_region,
    remove_not_vessel,
    validate_class_names,
)


def test_column_names_come_from_any_text():
    names = validate_class_names({4: " Hard  exudate ", 3: "=<b>出血</b>"})
    assert names == {3: "=<b>出血</b>", 4: "Hard exudate"}
    assert list_class_columns(names)[1:3] == ["b_出血_b_count", "hard_exudate_area"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ({2: "scar"}, "from 3 to 10"),
        ({11: "scar"}, "from 3 to 10"),
        ({3: " ?"}, "a letter or a digit"),
        ({3: "x" * 61}, "at most 60"),
        ({3: "Laser scar", 4: "laser-scar"}, "share the column laser_scar_area"),
        ({3: "segment"}, "reserved"),
        ({3: "Ring 2-3"}, "reserved"),
        ({3: "Vessel"}, "reserved"),
    ],
)
def test_invalid_names_are_refused(names, cause):
    with pytest.raises(rs.RetsegError, match=cause):
        validate_class_names(names)


def test_definitions_survive_json():
    definitions = {5: ClassDefinition("dust", True, rs.Thresholds(-0.2, 0.4, 9))}
    assert (
        decode_definitions(json.loads(json.dumps(encode_definitions(definitions)))) == definitions
    )
    for invalid in [], {"3": "dust"}, {"x": {"name": "dust"}}, {"3": {"name": "a", "low": "b"}}:
        with pytest.raises(rs.RetsegError, match="must have the form"):
            decode_definitions(invalid)


@given(arrays(np.uint8, (9, 9), elements=st.sampled_from([0, 3, 4])), arrays(bool, (9, 9)))
def test_complementary_regions_add_up_to_the_whole(labels, region):
    regions = {"whole": None, "inside": region, "outside": ~region}
    whole, inside, outside = measure_classes_by_region(labels, {3: "a"}, 4, regions).values()
    count = ndimage.label(labels == 3, np.ones((3, 3)))[1]
    assert whole == {"a_area": 4 * np.sum(labels == 3), "a_count": count}
    assert whole == {column: inside[column] + outside[column] for column in whole}


@given(arrays(float, 200, elements=st.floats(0.1, 50)), st.integers(1, 300))
def test_sampling_weights_estimate_the_total_density(density, count):
    index, weight = draw_systematic(density, count, np.random.default_rng(0))
    assert len(set(index)) == len(index) <= count
    certain = density > density.sum() / count
    assert set(np.flatnonzero(certain)) <= set(index)
    if not certain.any():
        assert weight @ density[index] == pytest.approx(density.sum())


def test_removal_drops_only_the_fragments_that_it_creates():
    mask, labels = np.zeros((100, 100), bool), np.zeros((100, 100), np.uint8)
    mask[50:], mask[10, :22], mask[30, 30] = True, True, True
    labels[10, :20], labels[60, :20] = 3, 4
    expected = mask.copy()
    expected[10] = False
    assert np.array_equal(remove_not_vessel(mask, labels, {3}), expected)
