"""Static checks of the public signatures. mypy evaluates this file, and nothing runs it."""

from typing import assert_type

import napari_retseg as rs


def check_analyse_return_types() -> None:
    assert_type(rs.analyse(rs.read_image("eye.jpg")), rs.Eye)
    assert_type(rs.analyse(rs.read_image("eye.jpg"), 12.5, side="left"), rs.Eye)
    assert_type(rs.analyse(rs.read_stack("cohort")), rs.Eyes)
