"""The public interface of a study: a directory of Eyes that scripts and widgets correct."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from napari_retseg.core.array_types import Array, Mask
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.correction_store import Author, Commit, Correction
from napari_retseg.eye.corrections import Corrections
from napari_retseg.eye.eye import Eye
from napari_retseg.eye.serialisation import Verdict, unpack_part
from napari_retseg.io.file_scan import read_info
from napari_retseg.io.image_info import PathLike, Paths, PlaneInfo
from napari_retseg.study import eye_outputs, input_match, label_export, readings, row_update
from napari_retseg.study.archive import TABLE, Archive
from napari_retseg.study.cache_keys import get_release
from napari_retseg.study.database import ACCEPTED, METADATA_COLUMNS, STORE, Store
from napari_retseg.study.editor import StudyEditor
from napari_retseg.study.image_job import Job
from napari_retseg.study.migration import migrate_study
from napari_retseg.study.output_tables import write_tables
from napari_retseg.study.records import Record
from napari_retseg.study.results_table import is_table_outdated
from napari_retseg.study.rows import Row
from napari_retseg.study.stored_eye import load_eye, read_job

if TYPE_CHECKING:
    from pandas import DataFrame

    from napari_retseg.registration.alignment import Registration

Progress = Callable[[int, int], None]


def open_study(folder: PathLike, grader: str | None = None) -> Study:
    """Open the directory that ``retseg segment`` wrote. A batch may still be writing to it.

    Parameters
    ----------
    folder : path
    grader : str, optional
        The name that is stored with each correction and verdict.

    Returns
    -------
    Study

    Raises
    ------
    RetsegError
        If ``folder`` holds no study, a damaged one or one of a newer release.
    """
    store = Store(Path(folder).absolute())
    migrate_study(store)
    if not store.exists():
        if (store.directory / TABLE).exists():
            raise RetsegError(
                f"{folder} has lost its {STORE}. Restore that file, or run retseg segment on the "
                "images again to match the masks with them."
            )
        raise RetsegError(f"{folder} is not a directory of results: it has no {STORE}.")
    if is_table_outdated(store):  # as after a crash
        with suppress(RetsegError):  # a read-only study still opens, and a batch writes the tables
            with store.lock("run", timeout=0):
                pass
            write_tables(store, Archive(store.directory))
    return Study(store, grader or store.get_entry("reading", {}).get("grader", ""))


class Study:
    """The images of one output directory, addressed by their ``number`` in the table.

    Any thread may call any method, and several programs may correct one study at once. A method
    raises RetsegError if the study has no image ``number``, or its storage fails.

    Attributes
    ----------
    folder : Path
    grader : str
        The name that is stored with this handle's corrections.
    """

    def __init__(self, store: Store, grader: str = "") -> None:
        self.store, self.folder, self.grader = store, store.directory, grader.strip()
        self._archive = Archive(self.folder)
        self._editor = StudyEditor(store, self._archive)

    def __repr__(self) -> str:
        return f"<Study {self.folder}>"

    def __len__(self) -> int:
        with self.store.begin_read() as stored:
            return stored.count_rows()

    # Tables

    @property
    def table(self) -> DataFrame:
        """The current content of ``results.csv``. An empty text is "", and an empty number NaN."""
        with self.store.begin_read() as stored:
            return stored.load_table()

    @property
    def metadata_columns(self) -> list[str]:
        """The columns of ``table`` that came from the user's metadata."""
        return self.store.get_entry(METADATA_COLUMNS, [])

    @property
    def history(self) -> DataFrame:
        """A row for each correction and verdict ever made, oldest first."""
        import pandas as pd

        columns = [name for name in Correction.__dataclass_fields__ if name != "packed_delta"]
        return pd.DataFrame(map(asdict, self.get_history()), columns=columns)

    def row(self, number: int) -> Row:
        """Return one image's row.

        Parameters
        ----------
        number : int

        Returns
        -------
        dict
            Lengths are in the row's own ``unit``, and an empty number is None.
        """
        with self.store.begin_read() as stored:
            return stored.get_row(stored.get_record(number).number)

    def records(self) -> list[Record]:
        """Return the stored record of each image, in the order of their numbers."""
        with self.store.begin_read() as stored:
            return stored.list_records()

    def settings(self, name: str) -> dict[str, Any]:
        """Return the settings that produced a row.

        Parameters
        ----------
        name : str
            The row's ``settings`` cell.

        Returns
        -------
        dict
            The content of that ``settings-*.json``. Empty if ``name`` is unknown.
        """
        return self.store.get_entry(name, {})

    def get_batch_revision(self) -> int:
        """Return a counter that increases whenever a batch changes a row."""
        return self.store.get_entry("change by a batch", 0)

    def set_ui_state(self, key: str, value: object) -> None:
        """Store a value of the user interface, such as the position of a review.

        Parameters
        ----------
        key : str
        value : object
            Must be JSON serialisable.
        """
        with self.store.begin_write() as stored:
            stored.set_entry(f"remembered {key}", value)

    def get_ui_state(self, key: str, default: object = None) -> Any:
        """Return what ``set_ui_state`` stored.

        Parameters
        ----------
        key : str
        default : object, optional
            Returned if nothing is stored under ``key``.
        """
        return self.store.get_entry(f"remembered {key}", default)

    def write_table(self) -> None:
        """Bring ``results.csv`` and the other tables on disk up to date."""
        eye_outputs.compare_corrected_images(self.store, self._archive)
        write_tables(self.store, self._archive)

    def set_metadata(self, path: PathLike) -> list[str]:
        """Join a table about the images to the results.

        Parameters
        ----------
        path : path
            A CSV or xlsx file with a ``file`` column.

        Returns
        -------
        list of str
            Messages about unmatched rows and changed values.

        Raises
        ------
        RetsegError
            If the table is unreadable or ambiguous, or matches no image.
        """
        from napari_retseg.io.metadata_table import read_metadata
        from napari_retseg.study.metadata_join import join_metadata

        messages = join_metadata(self.store, read_metadata(path))
        self.refresh()
        self.update_changes()
        return messages

    def refresh(self, progress: Progress | None = None, *, upgrade: bool = False) -> None:
        """Import the masks that other programs have edited, and measure every outdated row.

        Parameters
        ----------
        progress : callable, optional
            Called with the number of completed rows and their total.
        upgrade : bool
            Also measure the rows of earlier releases, whose table is copied to ``replaced``. That
            happens in any case once this release has measured an image of the study.
        """
        records = row_update.import_mask_files(self.store, self._archive)
        if upgrade or self.readings or any(r.measured_by == get_release() for r in records):
            row_update.invalidate_earlier_releases(self.store, records)
        pending = [record for record in records if record.settings and not record.row_key]
        try:
            for index, record in enumerate(pending):
                if progress:
                    progress(index, len(pending))
                with suppress(RetsegError):  # the image is unreachable, and its row says so
                    self.finish(record.number)
        finally:
            if is_table_outdated(self.store):
                self.write_table()

    # Eyes over time

    @property
    def eye_table(self) -> DataFrame:
        """``eyes.csv``: a row for each person, side and visit, with the change from baseline.

        It calls ``update_changes`` first, and raises RetsegError if the visits have no clear order.
        """
        from napari_retseg.study.eye_queries import load_eye_table

        self.update_changes()
        return load_eye_table(self.store)

    @property
    def person_table(self) -> DataFrame:
        """``persons.csv``: the mean of each person's rows of ``eye_table`` at each visit."""
        from napari_retseg.study.eye_queries import load_person_table

        self.update_changes()
        return load_person_table(self.store)

    @property
    def vessel_changes(self) -> DataFrame:
        """``vessel_changes.csv``: a row for each vessel behind the changes in ``eye_table``."""
        from napari_retseg.study.eye_queries import load_vessel_changes

        self.update_changes()
        return load_vessel_changes(self.store)

    def update_changes(self, progress: Progress | None = None) -> None:
        """Compare the images of each person that lack a current comparison, as a batch does.

        Parameters
        ----------
        progress : callable, optional
            Called with the number of completed persons and their total.
        """
        if eye_outputs.update_changes(self.store, self._archive, progress):
            write_tables(self.store, self._archive)

    def get_registration(self, baseline: int, follow_up: int) -> Registration:
        """Return the stored registration of two images.

        Parameters
        ----------
        baseline, follow_up : int
            Image numbers.

        Raises
        ------
        RetsegError
            If the study has no current registration of that pair.
        """
        from napari_retseg.study.eye_queries import load_registration

        return load_registration(self.store, baseline, follow_up)

    # Eyes and corrections

    def get_job(self, number: int) -> Job:
        """Return one image's stored state, for ``stored_eye.load_eye`` in any process.

        Parameters
        ----------
        number : int
        """
        return read_job(self.store, number, self._archive)

    def eye(self, number: int) -> Eye:
        """Load an image's Eye from its stored parts, after importing any edit of its mask file.

        Parameters
        ----------
        number : int

        Returns
        -------
        Eye

        Raises
        ------
        RetsegError
            If the image is unreachable, or failed in the batch.
        """
        eye = load_eye(self.get_job(number))
        self._editor.loaded_revisions[int(number)] = eye.corrections.revision
        return eye

    def save(self, number: int, eye: Eye) -> Row:
        """Store an Eye's corrections, measure it and update the tables.

        Only what changed since ``eye`` was loaded or last saved is stored, so other graders' edits
        to other pixels and parts remain. An edit of theirs that this one overrides is logged as a
        warning, and stays in the ``history``.

        Parameters
        ----------
        number : int
        eye : Eye
            From ``eye(number)``, or from ``analyse`` on the same pixels.

        Returns
        -------
        dict
            The image's row.

        Raises
        ------
        RetsegError
            If ``eye`` is not of that image.
        """
        self.save_corrections(number, eye)
        return self._update_row_and_tables(number, eye)

    def save_corrections(self, number: int, eye: Eye) -> Commit:
        """Store an Eye's corrections durably without measuring: the first step of ``save``.

        Parameters
        ----------
        number : int
        eye : Eye

        Returns
        -------
        Commit
            The merged corrections, and the entries of other writers that were overridden.
        """
        return self._editor.commit_eye(number, eye, Author(self.grader))

    def commit(self, number: int, before: Eye, after: Eye) -> Commit:
        """Store the difference between two Eyes of one image. ``finish`` then measures it.

        Parameters
        ----------
        number : int
        before, after : Eye

        Returns
        -------
        Commit
        """
        return self._editor.commit_change(number, before, after, Author(self.grader))

    def finish(self, number: int, eye: Eye | None = None) -> Row:
        """Bring a row up to date with the stored corrections: the second step of ``save``.

        Parameters
        ----------
        number : int
        eye : Eye, optional
            Avoids loading and measuring again, if it equals what the store holds.

        Returns
        -------
        dict
            The image's row.
        """
        row_update.recompute_row(self.store, self._archive, number, eye)
        return self.row(number)

    def set_verdict(self, number: int, verdict: Verdict | None) -> Row:
        """Accept or exclude an image, even one that failed or is unreachable.

        Parameters
        ----------
        number : int
        verdict : Verdict or None
            None clears the verdict.

        Returns
        -------
        dict
            The image's row.
        """
        self._editor.commit_verdict(int(number), verdict, Author(self.grader))
        return self._update_row_if_image_available(number)

    def save_mask(self, number: int, mask: ArrayLike) -> Row:
        """Replace an image's mask. The image may be unreachable.

        Parameters
        ----------
        number : int
        mask : (H, W) array

        Returns
        -------
        dict
            The image's row.

        Raises
        ------
        RetsegError
            If ``mask`` does not have the image's shape.
        """
        self._editor.replace_mask(number, mask, Author(self.grader))
        return self._update_row_if_image_available(number)

    def mask_path(self, number: int) -> Path:
        """Return the path of an image's file in ``masks``.

        Parameters
        ----------
        number : int
        """
        with self.store.begin_read() as stored:
            return self.folder / stored.get_record(number).get_output_path("mask")

    def load_corrections(self, number: int) -> Corrections:
        """Return an image's current corrections by part, without reading the image.

        Parameters
        ----------
        number : int
        """
        with self.store.begin_read() as stored:
            return stored.log.load_corrections(stored.get_record(number).number)

    def get_history(self, number: int | None = None, since: int = 0) -> list[Correction]:
        """Return the log of corrections, oldest first.

        Parameters
        ----------
        number : int, optional
            One image. By default, all.
        since : int
            Only entries after this revision are returned.
        """
        with self.store.begin_read() as stored:
            return stored.log.get_history(number and int(number), since)

    def get_revision(self) -> int:
        """Return a counter that increases with every correction, by any writer."""
        with self.store.begin_read() as stored:
            return stored.log.get_revision()

    # Teaching

    def edited_masks(self) -> list[int]:
        """Return the images whose masks were corrected, here or in another program."""
        records = row_update.import_mask_files(self.store, self._archive)
        return [record.number for record in records if "mask" in record.corrected]

    def reviewed(self) -> list[int]:
        """Return the images that are accepted or have a corrected mask, and are not excluded."""
        records = row_update.import_mask_files(self.store, self._archive)
        return [record.number for record in records if record.is_reviewed() and record.has_mask()]

    def example(self, number: int) -> tuple[Array, Mask, Mask]:
        """Load a training example: as corrected, or else as it was accepted.

        Parameters
        ----------
        number : int

        Returns
        -------
        image : (H, W) or (H, W, 3) array
        mask, fov : (H, W) bool arrays
        """
        eye = self.eye(number)
        with self.store.begin_read() as stored:
            packed = stored.get_parts(int(number), ACCEPTED) | eye.corrections.packed
        mask, fov = (
            unpack_part(p, packed[p]) if p in packed else getattr(eye, p) for p in ("mask", "fov")
        )
        return eye.image, mask, fov

    export_labels = label_export.export_labels

    # Locating images

    def find_numbers(self, planes: Sequence[PlaneInfo]) -> list[int | None]:
        """Identify images by their content, whatever their names or locations.

        Parameters
        ----------
        planes : sequence of PlaneInfo
            As ``read_info`` returns them.

        Returns
        -------
        list of int or None
            Each plane's number, or None if it is not in the study.
        """
        return input_match.find_numbers(self.store, planes)

    def find_photographs(self, paths: Paths) -> int:
        """Search for images that have moved, and record their new locations.

        Parameters
        ----------
        paths : path or sequence of paths
            Files, and directories to search recursively.

        Returns
        -------
        int
            How many of the study's images are there.
        """
        match_count = input_match.relocate_images(self.store, read_info(paths, recursive=True))
        self.refresh()
        return match_count

    # Blind readings

    @property
    def reading(self) -> int:
        """1 for a study itself, and 2 or more for a blind reading of one."""
        return self.store.get_entry("reading", {}).get("number", readings.MAIN)

    @property
    def readings(self) -> list[readings.Reading]:
        """The blind readings, each with its ``number``, ``grader`` and progress."""
        return readings.list_readings(self.store)

    @property
    def reading_table(self) -> DataFrame:
        """The headline numbers of each image in each reading that has corrected or judged it.

        ``reading`` is 0 for the automatic numbers, 1 for the study's own and 2 or more for a blind
        one. Reading 1 is as it was before any ``choose_reading``.
        """
        return readings.load_reading_table(self)

    def start_reading(
        self, sample: int | None = None, *, seed: int | None = None, resume: bool = False
    ) -> Study:
        """Start a reading by ``grader`` from the predictions, blind to all other readings.

        Parameters
        ----------
        sample : int, optional
            How many images to draw at random. By default all are read.
        seed : int, optional
            Makes the sample repeatable.
        resume : bool
            Continue this grader's last reading instead, if some of its images have no verdict.

        Returns
        -------
        Study
            The reading. Its images have the same numbers as here.

        Raises
        ------
        RetsegError
            If the study was opened with no ``grader``, or ``sample`` exceeds its size.
        """
        unfinished = resume and readings.find_unfinished_reading(self.store, self.grader)
        reading = unfinished or readings.create_reading(self.store, self.grader, sample, seed)
        return self.open_reading(reading)

    def open_reading(self, reading: int) -> Study:
        """Open a blind reading.

        Parameters
        ----------
        reading : int
            Its number. For 1, this study is returned.

        Raises
        ------
        RetsegError
            If there is no such reading.
        """
        if reading == readings.MAIN:
            return self
        blind = open_study(readings.synchronise_reading(self.store, reading).directory)
        blind.refresh()
        return blind

    def get_readings(self, number: int) -> dict[int, Study]:
        """Open this study and the blind readings that have corrected or judged an image.

        Parameters
        ----------
        number : int

        Returns
        -------
        dict of int to Study
            By the reading's number.
        """
        return readings.open_readings_of_image(self, number)

    def list_disagreements(self, tolerance: float = 0.1) -> list[int]:
        """Return the undecided images whose readings differ in exclusion or in their numbers.

        Parameters
        ----------
        tolerance : float
            The largest acceptable difference, as a fraction of the mean of CRAE, CRVE, AVR, the
            major vessels' width or the cup-to-disc ratio.
        """
        return readings.find_disagreements(self, tolerance)

    def choose_reading(self, number: int, reading: int) -> Row:
        """Decide between an image's readings, so that the table holds the chosen one.

        Parameters
        ----------
        number : int
            The image.
        reading : int

        Returns
        -------
        dict
            The image's row.
        """
        readings.adopt_reading(self, self.open_reading(reading), int(number), self._archive)
        return self._update_row_if_image_available(number)

    def _update_row_if_image_available(self, number: int) -> Row:
        with suppress(RetsegError):  # the row then says that it is not yet measured
            return self._update_row_and_tables(number)
        self.write_table()
        return self.row(number)

    def _update_row_and_tables(self, number: int, eye: Eye | None = None) -> Row:
        earlier_release = self.row(number).get("version")
        row = self.finish(number, eye)
        if row.get("version") != earlier_release:  # no column may mix two releases' definitions
            self.refresh()
        self.write_table()
        return row
