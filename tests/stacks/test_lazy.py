import subprocess
import sys
import threading

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from study.fakes import ThresholdMethod, make_image, save_image, score_calls

import napari_retseg as rs
from napari_retseg.stacks.plane_map import Output, map_planes
from napari_retseg.stacks.plane_stack import PlaneStack
from napari_retseg.widgets.layers import plane_cache as viewing
from napari_retseg.widgets.layers.editable_stack import EditableStack, EmptyStack

EYES = np.stack([make_image(number) for number in range(4)])


@pytest.fixture(scope="module")
def eager():
    return [rs.segment(image, ThresholdMethod()) for image in EYES]


def count_reads(array, reads):
    def fetch(index):
        reads.append(index)
        return array[index]

    return PlaneStack(fetch, array.shape[:1], array.shape[1:], array.dtype)


@pytest.mark.parametrize(
    "form",
    [
        lambda a: a,
        list,
        lambda a: da.from_array(a, chunks=(3, 70, 110, 2)),
        lambda a: zarr.array(a, chunks=(2, 64, 64, 3)),
        lambda a: [da.from_array(a), da.from_array(a[:, ::2, ::2])],
        lambda a: a.reshape(2, 2, 200, 200, 3),
    ],
    ids=["numpy", "list", "dask", "zarr", "multiscale", "two axes"],
)
def test_lazy_equals_eager(form, eager):
    result = rs.segment(form(EYES), ThresholdMethod())
    assert isinstance(result.mask, da.Array)
    for name in ("mask", "score", "fov"):
        expected = np.stack([getattr(plane, name) for plane in eager])
        found = getattr(result, name).compute()
        assert found.dtype == expected.dtype
        np.testing.assert_array_equal(found.reshape(expected.shape), expected)
    assert 0.02 < eager[0].mask.mean() < 0.3


@pytest.mark.parametrize("wrap", [da.from_array, lambda a: da.stack(list(a)), zarr.array])
def test_lazy_channels_first_is_one_photograph(retina, wrap):
    colour = np.ascontiguousarray(retina.transpose(2, 0, 1))
    assert np.array_equal(
        rs.segment(wrap(colour), ThresholdMethod()).mask, rs.segment(retina, ThresholdMethod()).mask
    )
    assert rs.field_of_view(wrap(colour[[1, 1, 1]])).shape == colour.shape


def test_a_stack_of_three_planes_is_not_read_to_find_its_colour_axis():
    reads = []
    assert len(rs.field_of_view(count_reads(EYES[..., 1], reads).to_dask()[:3])) == 3
    assert not reads


def test_one_plane_is_read_and_segmented_once_for_all_three_results():
    reads = []
    score_calls.clear()
    result = rs.segment(count_reads(EYES, reads).to_dask(), ThresholdMethod())
    assert not reads
    dask.compute(result.mask[2], result.score[2], result.fov[2])
    assert (reads, len(score_calls)) == ([(2,)], 1)


def test_grey_stack_with_a_shared_or_own_field_of_view():
    grey = EYES[..., 1]
    fov = np.zeros((200, 200), bool)
    fov[50:150, 40:160] = True
    expected = rs.segment(grey[1], ThresholdMethod(), fov=fov).mask
    for supplied_fov in (fov, np.stack([~fov, fov, fov, fov])):
        np.testing.assert_array_equal(
            rs.segment(grey, ThresholdMethod(), fov=supplied_fov).mask[1], expected
        )
    with pytest.raises(rs.RetsegError, match=r"\(100, 200\) does not fit"):
        rs.segment(grey, ThresholdMethod(), fov=fov[:100])


def test_reconstruct_and_field_of_view_on_stacks(eager):
    scores = np.stack([plane.score for plane in eager])
    np.testing.assert_array_equal(
        rs.reconstruct(scores, -0.2, 1, 20)[3], rs.reconstruct(scores[3], -0.2, 1, 20)
    )
    np.testing.assert_array_equal(rs.field_of_view(EYES)[3], eager[3].fov)


def test_names_follow_the_method_and_its_settings():
    stack = da.from_array(EYES)
    names = [rs.segment(stack, ThresholdMethod(level=level)).mask.name for level in (1, 1, 2)]
    assert names[0] == names[1] != names[2]


def test_extra_axes_come_first():
    grey = EYES[..., 1]
    (both,) = map_planes(lambda p: np.stack([p, p // 2]), grey, outputs=[Output(np.uint8, (2,))])
    np.testing.assert_array_equal(both, [grey, grey // 2])
    (viewed,) = viewing.cache_planes(both, report=print, front=1)
    np.testing.assert_array_equal(viewed.to_dask()[1, 2], grey[2] // 2)


def test_photographs_of_different_sizes_are_not_taken_for_a_pyramid():
    with pytest.raises(rs.RetsegError, match="differ in size"):
        rs.segment([make_image(), make_image(size=150)], ThresholdMethod())


def test_a_mixed_folder_gives_each_photograph_its_own_result(tmp_path):
    images = [
        make_image(0),
        make_image(1, size=150)[..., 1].astype(np.uint16) * 16,
        make_image(2, size=240),
    ]
    for number, image in enumerate(images):
        save_image(tmp_path / f"{number}.png", image)
    (tmp_path / "3.png").write_bytes(b"not a picture")
    masks = rs.segment(rs.read_stack(tmp_path), ThresholdMethod()).mask
    for number, image in enumerate(images):
        size = len(image)
        expected = np.pad(rs.segment(image, ThresholdMethod()).mask, (0, 240 - size))
        np.testing.assert_array_equal(masks[number], expected)
    with pytest.raises(rs.RetsegError, match=r"3\.png"):
        masks[3].compute()


def test_one_photograph_needs_no_dask():
    code = "import sys, napari_retseg.api.stages; sys.exit('dask' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@given(st.data())
def test_an_editable_stack_behaves_as_numpy_does(data):
    expected = np.arange(2 * 3 * 4 * 5, dtype=np.uint8).reshape(2, 3, 4, 5)
    base = expected.copy()
    base.flags.writeable = False
    stack = EditableStack(base)
    points = st.lists(st.tuples(*(st.integers(-n, n - 1) for n in base.shape)), min_size=1)
    keys = basic_indices(base.shape) | points.map(lambda found: tuple(np.array(found).T))
    for value in (200, 201, 202):
        key = data.draw(keys)
        np.testing.assert_array_equal(stack[key], expected[key], strict=True)
        stack[key] = expected[key] = value
    np.testing.assert_array_equal(stack, expected)
    assert stack.list_edited_planes() == [
        i for i in np.ndindex(2, 3) if (expected[i] != base[i]).any()
    ]


def test_edits_survive_a_new_base_unless_undone():
    stack = EditableStack(EmptyStack((1000, 3000, 3000)))
    stack[7, :2, :2] = 2
    stack[9, 0, 0] = 1
    stack[9, 0, 0] = 0
    assert stack.list_edited_planes() == [(7,)]
    stack.base = np.broadcast_to(True, stack.shape)
    assert (stack.plane((7,)).sum(), stack.plane((9,)).min(), stack.list_edited_planes()) == (
        8,
        1,
        [(7,)],
    )


def test_the_viewer_computes_a_plane_once_and_works_ahead(eager):
    reads, ahead = [], threading.Event()

    def fetch(index):
        reads.append(index)
        if index == (2,):
            ahead.set()
        return EYES[index]

    result = rs.segment(PlaneStack(fetch, (4,), (200, 200, 3), np.uint8), ThresholdMethod())
    mask, score, fov = viewing.cache_planes(result.mask, result.score, result.fov, report=print)
    assert not reads
    np.testing.assert_array_equal(EditableStack(mask)[0], eager[0].mask)
    np.testing.assert_array_equal(score.to_dask()[0], eager[0].score)
    np.testing.assert_array_equal(fov.to_dask()[0], eager[0].fov)
    assert ahead.wait(20)
    np.testing.assert_array_equal(mask.plane((2,)), eager[2].mask)
    assert reads == [(0,), (1,), (2,)]


def test_the_viewer_keeps_a_bounded_number_of_planes(monkeypatch):
    monkeypatch.setattr(viewing, "CACHE_BYTES", 2 * EYES[0].nbytes)
    reads = []
    (stack,) = viewing.cache_planes(count_reads(EYES, reads), report=print, rgb=True)
    for number in (0, 1, 0, 2, 0, 1):
        stack.plane((number,))
    assert reads == [(0,), (1,), (2,), (1,)]


def test_a_bad_plane_is_blank_in_the_viewer_and_an_error_elsewhere():
    messages = []
    result = rs.segment(np.stack([EYES[0], EYES[0] * 0]), ThresholdMethod())
    mask, score = viewing.cache_planes(result.mask, result.score, report=messages.append)
    assert not EditableStack(mask)[1].any()
    assert not score[1].any()
    assert len(messages) == 1
    assert messages[0].startswith("Plane 1: ")
    with pytest.raises(rs.RetsegError, match="Plane 1"):
        EditableStack(mask).plane((1,))
