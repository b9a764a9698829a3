"""Run a batch: process files or directories into a study."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from napari_retseg.batch.input_registrar import InputRegistrar
from napari_retseg.batch.scheduler import Input, Progress, Run
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import DEFAULT_METHOD, Thresholds
from napari_retseg.io.atomic_write import PARTIAL, REPLACED
from napari_retseg.io.csv_writer import write_table
from napari_retseg.io.file_scan import Listing, Skipped, list_images
from napari_retseg.io.image_info import PathLike, Paths, PlaneInfo
from napari_retseg.io.name_match import match_by_name
from napari_retseg.morphometry.settings import Measuring
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.pipeline import MethodLike, resolve_method
from napari_retseg.study.archive import OUTPUTS, SKIPPED, TABLE, Archive
from napari_retseg.study.cache_keys import RunConfiguration, describe_classifier
from napari_retseg.study.database import METADATA_COLUMNS, Store, translate_storage_errors
from napari_retseg.study.executors import Cluster, Cores
from napari_retseg.study.eye_outputs import compare_persons
from napari_retseg.study.mask_owners import find_mask_owners, pair_masks
from napari_retseg.study.migration import migrate_study
from napari_retseg.study.output_tables import write_tables
from napari_retseg.study.rows import (
    Layouts,
    PackedRow,
    Row,
    get_row_text,
    separate_pixels,
    unpack_row,
)
from napari_retseg.study.settings import BatchSettings, RunSettings
from napari_retseg.study.stored_classifier import (
    check_corrected_labels,
    save_classifier,
)

if TYPE_CHECKING:
    from napari_retseg.learning.pixel_classifier import ClassifierLike, PixelClassifier

Notify = Callable[[str], object]
_STATUSES = ("ok", "edited", "failed")


@dataclass(frozen=True)
class BatchReport:
    """The outcome of a run."""

    table: Path
    """``results.csv``, which also has the rows of any earlier runs on other inputs."""
    skipped: list[Skipped]
    """Each file that is no image, with the reason."""
    notes: list[str]
    """Messages for the user, such as where replaced results are archived."""
    _packed: list[PackedRow] = field(repr=False)
    _layouts: Layouts = field(repr=False)
    _metadata_columns: list[str] = field(repr=False)

    @cached_property
    def rows(self) -> list[Row]:
        """One for each input, in order."""
        return self._unpack_rows(self._packed)

    def having(self, status: str) -> list[Row]:
        """Return the rows with one status.

        Parameters
        ----------
        status : {"ok", "edited", "failed"}
        """
        return self._unpack_rows(
            [row for row in self._packed if self._get_text(row, "status") == status]
        )

    def count_rejected(self) -> int:
        """Return how many rows have no numbers because of their quality, and no verdict."""
        texts = (
            [self._get_text(row, name) for name in ("quality", "unit", "verdict")]
            for row in self._packed
        )
        return sum(
            1 for grade, unit, verdict in texts if grade == "reject" and not (unit or verdict)
        )

    def __str__(self) -> str:
        counts = Counter(self._get_text(row, "status") for row in self._packed)
        return ", ".join(f"{counts[status]} {status}" for status in _STATUSES if counts[status])

    def _get_text(self, row: PackedRow, name: str) -> str | None:
        return get_row_text(row, self._layouts, name)

    def _unpack_rows(self, packed: list[PackedRow]) -> list[Row]:
        rows = [unpack_row(row, self._layouts) for row in packed]
        has_mixed_units = {"px", "um"} <= {self._get_text(row, "unit") for row in self._packed}
        rows = (
            [separate_pixels(row, self._metadata_columns) for row in rows]
            if has_mixed_units
            else rows
        )
        columns = dict.fromkeys(name for row in rows for name in row)
        return [columns | row for row in rows]


def segment_files(
    inputs: Paths,
    output: PathLike,
    method: MethodLike = DEFAULT_METHOD,
    *,
    fovs: Paths | None = None,
    metadata: PathLike | None = None,
    preparation: Preparation | None = None,
    thresholds: Thresholds | None = None,
    settings: BatchSettings | None = None,
    measuring: Measuring | None = None,
    classifier: ClassifierLike | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    say: Notify | None = None,
) -> BatchReport:
    """Segment photographs into ``output/masks/``, with a row for each in ``output/results.csv``.

    A bad file gets a "failed" row and does not stop the others. Running again resumes: only what
    is missing or out of date is made. Corrections are kept, and are what is measured.

    Parameters
    ----------
    inputs : path or sequence of paths
        Files and directories.
    output : path
        The study's directory, which is created if it is missing.
    method, preparation, thresholds
        As for ``segment``.
    fovs
        Masks to use in place of the automatic field of view, paired by name.
    metadata
        A CSV or xlsx table with a ``file`` column. Its other columns join the results, and
        ``pixel_size`` gives each photograph's own.
    settings, measuring
        What to save besides the masks, and how to measure.
    classifier
        A classifier of painted classes, or its file. It implies ``settings.measure``. The study
        keeps it for later runs.
    scheduler
        The address of a dask scheduler whose workers can read the inputs.
    progress
        Called with (completed, total). If it raises, the run stops, and the table is still written.
    say
        Called with each of the report's ``notes`` as it arises. By default they are logged.

    Returns
    -------
    BatchReport
        A row for each input.

    Raises
    ------
    RetsegError
        If there is no input, ``metadata`` is ambiguous, or ``output`` is in use or cannot be
        written.
    """
    settings = settings or BatchSettings()
    if classifier is not None:
        from napari_retseg.learning.pixel_classifier import resolve_classifier  # imports numba

        classifier, settings = resolve_classifier(classifier), replace(settings, measure=True)
    selected = resolve_method(method, preparation=preparation, thresholds=thresholds)
    is_requested = {
        "score": settings.scores,
        "overlay": settings.overlays,
        "segments": settings.measure,
    }
    requested = ["mask", *(kind for kind in is_requested if is_requested[kind])]
    configuration = RunConfiguration.create(selected.describe())
    if settings.measure:
        configuration = _add_measuring(configuration, settings, measuring)
    if classifier is not None:
        configuration = configuration.with_classifier(describe_classifier(classifier))
    store = Store(Path(output).absolute(), by_batch=True)
    run = Run(store, Archive(store.directory), selected, configuration, requested, classifier)
    input_paths = _as_list(inputs)
    listing = _list_inputs(input_paths, run, settings)
    items = [Input(plane, photograph=plane) for plane in listing.planes]
    _attach_fovs(items, fovs, run, settings)
    return _run_batch(
        run, items, input_paths, listing, settings, metadata, scheduler, progress, say
    )


def measure_files(
    masks: Paths,
    output: PathLike,
    *,
    images: Paths | None = None,
    fovs: Paths | None = None,
    metadata: PathLike | None = None,
    settings: RunSettings | None = None,
    measuring: Measuring | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    say: Notify | None = None,
) -> BatchReport:
    """Measure existing masks: summaries in ``output/results.csv``, and ``output/segments/``.

    A study's masks pair with their own ``images``, and any others by name, as do ``fovs``. With
    photographs, widths come from their edges, and the field of view and anatomy are found in them.
    The rest is as for ``segment_files``.

    Parameters
    ----------
    masks : path or sequence of paths
        Files and directories.
    output : path
        The directory for the results.
    images : path or sequence of paths, optional
        The masks' photographs.
    fovs, metadata, settings, measuring, scheduler, progress, say
        As for ``segment_files``.

    Returns
    -------
    BatchReport
        A row for each mask.

    Raises
    ------
    RetsegError
        If there is no input, or ``output`` is in use or cannot be written.
    """
    settings = settings or RunSettings()
    configuration = _add_measuring(
        RunConfiguration.create({"preparation": asdict(Preparation())}), settings, measuring
    )
    store = Store(Path(output).absolute(), by_batch=True)
    run = Run(store, Archive(store.directory), None, configuration, ["segments"])
    input_paths = _as_list(masks)
    listing = _list_inputs(input_paths, run, settings)
    items = [Input(plane, mask=plane) for plane in listing.planes]
    if images is not None:
        photographs = _list_inputs(images, run, settings).planes
        paired = dict(zip(pair_masks(photographs, listing.planes), photographs, strict=True))
        for item, owner in zip(items, find_mask_owners(listing.planes), strict=True):
            item.photograph = paired.get(item.plane) or _make_unpaired_plane(
                item.plane, "photograph"
            )
            item.owner = owner and (owner[0].store, owner[1])
    _attach_fovs(items, fovs, run, settings)
    return _run_batch(
        run, items, input_paths, listing, settings, metadata, scheduler, progress, say
    )


def _as_list(paths: Paths) -> list[Path]:
    input_paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [Path(os.path.abspath(path)) for path in input_paths]  # noqa: PTH100  (as the listing does)


def _add_measuring(
    configuration: RunConfiguration, settings: RunSettings, measuring: Measuring | None
) -> RunConfiguration:
    size = settings.pixel_size and float(settings.pixel_size)
    return configuration.with_measuring(size, settings.measure_rejects, measuring or Measuring())


def _list_inputs(paths: Paths, run: Run, settings: RunSettings) -> Listing:
    """The images in ``paths``. The run's own outputs are never among its inputs."""
    kinds, directory = (
        OUTPUTS if run.method else run.requested_outputs,
        run.store.directory.resolve(),
    )
    outputs = {(directory / OUTPUTS[kind]).parent.resolve() for kind in kinds}
    skip = {*outputs, directory / REPLACED}
    listing = list_images(paths, recursive=settings.recursive, skip=skip)
    for parent in {plane.file.parent for plane in listing.planes}:
        if parent.resolve() in outputs:
            raise RetsegError(
                f"{parent} is where results are written. Choose another output directory."
            )
    return listing


def _attach_fovs(
    items: Sequence[Input], fovs: Paths | None, run: Run, settings: RunSettings
) -> None:
    if fovs is not None:
        matches = match_by_name(
            [item.plane for item in items], _list_inputs(fovs, run, settings).planes
        )
        for item, fov in zip(items, matches, strict=True):
            item.fov = fov or _make_unpaired_plane(item.plane, "field of view")


def _make_unpaired_plane(plane: PlaneInfo, description: str) -> PlaneInfo:
    return replace(plane, error=f"Found no {description} to pair with {plane.name}.")


def _run_batch(
    run: Run,
    items: Sequence[Input],
    input_paths: Sequence[Path],
    listing: Listing,
    settings: RunSettings,
    metadata: PathLike | None,
    scheduler: str | None,
    progress: Progress | None,
    say: Notify | None,
) -> BatchReport:
    store, notes = run.store, []
    searched_directories = {path for path in input_paths if path.is_dir()}
    report_progress = progress or (lambda completed, total: None)

    def add_note(text: str) -> None:
        notes.append(text)
        (say or logging.getLogger("napari_retseg").warning)(text)

    if metadata is not None:
        from napari_retseg.io.metadata_table import read_metadata  # loads openpyxl
        from napari_retseg.study.metadata_join import join_metadata

        metadata_table = read_metadata(metadata)
    executor = Cluster(scheduler, add_note) if scheduler else Cores(settings.workers)
    with closing(executor), translate_storage_errors(store.directory):
        store.directory.mkdir(parents=True, exist_ok=True)
        with store.lock("run", timeout=1):
            migrate_study(store)
            run.resume_archive()
            registrar = InputRegistrar(
                store, run.archive, "segment" if run.method else "measure", add_note
            )
            numbers = registrar.register_inputs(
                listing.planes, searched_directories, lambda: report_progress(0, len(items))
            )
            for item, number in zip(items, numbers, strict=True):
                item.number = number
            try:
                _prepare_directory(store, listing.skipped)
                if run.classifier:
                    _add_classifier(store, run.classifier)
                for text in (
                    [] if metadata is None else join_metadata(store, metadata_table, set(numbers))
                ):
                    add_note(text)
                run.process_inputs(items, executor, report_progress)
                compare_persons(store, run.archive, executor, report_progress, add_note)
            finally:
                write_tables(store, run.archive)
                if run.archive.is_used:
                    add_note(f"What was replaced is kept in {run.archive.directory}")
    with store.begin_read() as stored:
        rows, layouts = stored.get_packed_rows(numbers), stored.get_layouts()
        metadata_columns = stored.get_entry(METADATA_COLUMNS, [])
    return BatchReport(
        store.directory / TABLE, listing.skipped, notes, rows, layouts, metadata_columns
    )


def _prepare_directory(store: Store, skipped: list[Skipped]) -> None:
    """Delete the partial files of a crashed run, and write ``skipped.csv``."""
    with store.lock("table"), store.begin_write():  # excludes every other writer of files
        for subdirectory in ("", *(pattern.partition("/")[0] for pattern in OUTPUTS.values())):
            for path in (store.directory / subdirectory).glob(PARTIAL):
                path.unlink()
    if skipped:
        write_table(store.directory / SKIPPED, [entry._asdict() for entry in skipped])
    else:
        (store.directory / SKIPPED).unlink(missing_ok=True)


def _add_classifier(store: Store, classifier: PixelClassifier) -> None:
    from napari_retseg.study.metadata_join import rename_reserved_columns  # imports openpyxl

    with store.begin_write() as stored:
        check_corrected_labels(stored, classifier)
        save_classifier(stored, classifier)
        rename_reserved_columns(stored, describe_classifier(classifier)["columns"])
