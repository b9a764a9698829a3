"""Whatever is done to a study, in any order, no correction is lost and no number is stale."""

import os
import random
import shutil
from collections import defaultdict
from contextlib import suppress
from inspect import signature
from itertools import count

import numpy as np
import pytest
from study.fakes import ThresholdMethod, erase_rows, make_image, save_image

import napari_retseg as rs
from napari_retseg.eye.correction_files import apply_saved_part, export_part, read_parts
from napari_retseg.eye.image_planes import ImagePlanes
from napari_retseg.study.database import Transaction

IMAGES = [make_image(number, 140) for number in range(3)]
CHOICES = {
    "photograph": range(len(IMAGES)),
    "name": ["p1/left", "p2/left", "p1/right", "p2/Right", "x"],
    "level": [1, 1.2, 1.5],
    "measure": [False, False, True],
    "writes": range(15),
    "start": range(30, 90),
    "row": range(40, 60),
    "in_viewer": [False, True],
    "how": [shutil.copytree, shutil.move, os.symlink],
    "both": [False, True],
}
"""What each step's arguments are drawn from."""
STEPS = (
    *(
        "run",
        "run_on_one",
        "run_until_killed",
        "remove_for_a_run",
        "relocate",
        "revert",
        "correct_disc",
    ),
    *("correct_mask", "rename") * 3,
    *("edit_concurrently",) * 2,
    "save_and_open_edits",
)


def make_labels():
    return np.zeros(IMAGES[0].shape[:2], np.uint8)


def check_numbers(row, eye):
    """Each stored number equals a fresh computation, or the row says why it has none."""
    if row.get("total_length") is not None:
        expected = {key: value for key, value in eye.summary.items() if isinstance(value, float)}
        stored = {key: np.nan if row[key] is None else row[key] for key in expected}
        assert stored == pytest.approx(expected, nan_ok=True)
    elif "total_length" in row:
        assert row["reason"]


class Killed(BaseException):
    pass


class History:
    """A study, beside a plain record of the corrections that it must hold."""

    def __init__(self, root):
        self.root = root
        self.unused_directories = (root / str(number) for number in count())
        directory = next(self.unused_directories)
        self.cohort, self.results = directory / "cohort", directory / "results"
        self.names = dict(enumerate(["p1/left", "p2/left", "x"]))
        self.masks, self.discs = {}, {}
        self.strokes, self.crossings = defaultdict(make_labels), defaultdict(make_labels)
        for photograph, pixels in enumerate(IMAGES):
            save_image(self.get_file(photograph), pixels)
        self.run(1, False)

    def get_file(self, photograph):
        return self.cohort / f"{self.names[photograph]}.png"

    def segment(self, level, measure, inputs=None):
        options = rs.BatchSettings(measure=measure, recursive=True, workers=1)
        return rs.segment_files(
            inputs or self.cohort, self.results, ThresholdMethod(level=level), settings=options
        )

    def find_number(self, photograph, in_viewer=True):
        """As a viewer finds it, before any run has seen where the photograph now is."""
        study = rs.open_study(self.results)
        if in_viewer:
            study.find_photographs(self.cohort)
        (number,) = study.find_numbers(rs.read_info(self.get_file(photograph)))
        if number is None or not study.mask_path(number).exists():
            (row,) = self.segment(1, False, self.get_file(photograph)).rows
            number = row["number"]
        return study, number

    def run(self, level, measure):
        rows = {row["file"]: row for row in self.segment(level, measure).rows}
        study = rs.open_study(self.results)
        assert len(study) == len(list(self.results.glob("masks/*"))) == len(IMAGES)
        for photograph, pixels in enumerate(IMAGES):
            row = rows[str(self.get_file(photograph))]
            expected = self.masks.get(photograph)
            if expected is None:
                expected = rs.segment(pixels, ThresholdMethod(level=level)).mask
            assert np.array_equal(rs.read_mask(self.results / row["mask"]), expected)
            corrected = photograph in self.masks or photograph in self.discs
            assert row["status"] == ("edited" if corrected else "ok")
            eye = study.eye(row["number"])
            assert np.array_equal(eye.image, pixels) and np.array_equal(eye.mask, expected)
            if measure:
                assert row["total_length"] == eye.summary["total_length"]

    def run_on_one(self, photograph, level):
        self.segment(level, False, self.get_file(photograph))

    def run_until_killed(self, level, writes):
        """From some write on, every write fails, so that no handler can clean up."""
        remaining_writes = iter(range(writes))

        def fail_after_limit(original):
            def write(*arguments):
                result = original(*arguments)
                if next(remaining_writes, None) is None:
                    raise Killed
                return result

            return write

        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            patch.setattr(os, "fsync", fail_after_limit(os.fsync))
            patch.setattr(Transaction, "set_record", fail_after_limit(Transaction.set_record))
            self.segment(level, False)

    def correct_mask(self, photograph, start, in_viewer):
        study, number = self.find_number(photograph, in_viewer)
        mask = erase_rows(rs.read_mask(study.mask_path(number)), start, 8)
        mask[start, 60:80] = True
        if in_viewer:
            study.save(number, study.eye(number).corrected(mask=mask))
        else:
            rs.write_mask(study.mask_path(number), mask)
        self.masks[photograph] = mask

    def correct_disc(self, photograph, row):
        study, number = self.find_number(photograph)
        study.save_corrections(number, study.eye(number).corrected(disc=(row, 50, 10)))
        self.discs[photograph] = row

    def edit_concurrently(self, photograph, start, row, level, both):
        """Two graders load one image. Each then saves, with a run in between if ``both``."""
        first, number = self.find_number(photograph)
        second = rs.open_study(self.results, grader="CD")
        eyes = first.eye(number), second.eye(number)
        expected = eyes[0].mask.copy()
        for label, (study, eye) in enumerate(zip((first, second), eyes, strict=True), 1):
            columns = np.s_[30 * label : 30 * label + 30]
            mask, classes, strokes = eye.mask.copy(), eye.classes, eye.strokes
            mask[start, columns] = expected[start, columns] = ~eye.mask[start, columns]
            classes[row, columns] = 3 * mask[row, columns]
            self.crossings[photograph][row, columns] |= mask[row, columns]
            strokes[row, columns] = self.strokes[photograph][row, columns] = label
            disc = (row + label, 50, 10)
            study.save(
                number, eye.corrected(mask=mask, classes=classes, strokes=strokes, disc=disc)
            )
            if both:
                self.segment(level, True, self.get_file(photograph))
        is_second_disc_new = self.discs.get(photograph) != row + 2
        self.masks[photograph], self.discs[photograph] = expected, row + 1 + is_second_disc_new

    def save_and_open_edits(self, photograph):
        """The exported corrections, opened on an uncorrected Eye, give the same parts."""
        study, number = self.find_number(photograph)
        eye, directory = study.eye(number), next(self.unused_directories)
        planes = ImagePlanes(eye.image, rs.read_info(self.get_file(photograph)), eye.shape)
        for part in eye.corrections:
            export_part(directory, planes, (), part, eye)
        opened = eye.reverted()
        for part, saved in read_parts(directory, planes).items():
            opened = apply_saved_part(opened, part, saved[()])
        for part in "mask", "classes", "strokes":
            assert np.array_equal(getattr(opened, part), getattr(eye, part))
        assert opened.disc.row == eye.disc.row

    def revert(self, photograph):
        study, number = self.find_number(photograph)
        study.save(number, study.eye(number).reverted())
        for expected in self.masks, self.discs, self.strokes, self.crossings:
            expected.pop(photograph, None)

    def relocate(self, how, both):
        directory = next(self.unused_directories)
        directory.mkdir()
        for name in ("results", "cohort")[: 2 if both else 1]:
            how(getattr(self, name), directory / name)
            setattr(self, name, directory / name)

    def rename(self, photograph, name):
        """If the name is another photograph's, the two swap."""
        others = {p: self.names[photograph] for p in self.names if self.names[p] == name}
        for moved, new in (others | {photograph: name}).items():
            self.get_file(moved).unlink()
            self.names[moved] = new
        for moved in {*others, photograph}:
            save_image(self.get_file(moved), IMAGES[moved])

    def remove_for_a_run(self, photograph):
        self.get_file(photograph).unlink()
        self.segment(1, False)
        save_image(self.get_file(photograph), IMAGES[photograph])
        self.run(1, False)

    def check_corrections_of_each_image(self):
        """In a copy, since looking at a study imports its pending file edits."""
        copy = shutil.copytree(self.results, self.root / "copy", ignore=lambda *_: ["replaced"])
        study = rs.open_study(copy)
        stored_rows = {record.number: study.row(record.number) for record in study.records()}
        revision = study.get_revision()
        study.find_photographs(self.cohort)
        for photograph in range(len(IMAGES)):
            (number,) = study.find_numbers(rs.read_info(self.get_file(photograph)))
            # An uncorrected one has no record while another photograph has taken its place.
            has_results = number and study.row(number)["status"] != "failed"
            corrections = study.eye(number).corrections if has_results else {}
            assert np.array_equal(corrections.get("mask"), self.masks.get(photograph))
            disc = corrections.get("disc")
            assert (disc and round(disc.row)) == self.discs.get(photograph)
            assert np.array_equal(
                corrections.get("strokes", make_labels()), self.strokes[photograph]
            )
            classes = corrections.get("classes", make_labels())
            assert np.array_equal(classes == 3, self.crossings[photograph] == 1)
            if has_results and not study.get_history(
                number, since=revision
            ):  # no file edit was waiting
                check_numbers(stored_rows[number], study.eye(number))
        shutil.rmtree(copy)


@pytest.mark.parametrize("seed", range(int(os.getenv("RETSEG_HISTORIES", "4"))))
def test_no_correction_is_lost_or_changes_hands(seed, tmp_path, anatomy, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: None)
    rng, history = random.Random(seed), History(tmp_path)
    for name in rng.sample(STEPS * 2, 2 * len(STEPS)):
        step = getattr(history, name)
        arguments = {key: rng.choice(CHOICES[key]) for key in signature(step).parameters}
        print(name, arguments)  # the history that a failure shows
        step(**arguments)
        history.check_corrections_of_each_image()
    history.run(1, False)
