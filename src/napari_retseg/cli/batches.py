"""``retseg segment`` and ``retseg measure``."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from napari_retseg.cli.options import Expand, OptionValues
from napari_retseg.core.errors import RetsegError
from napari_retseg.core.settings import DEFAULT_METHOD, METHOD_NAMES, Thresholds
from napari_retseg.morphometry.settings import Measuring
from napari_retseg.preprocessing.settings import Preparation
from napari_retseg.segmentation.level_set.settings import LevelSetSettings
from napari_retseg.study.settings import BatchSettings, RunSettings

if TYPE_CHECKING:
    from napari_retseg.batch.runner import BatchReport

_METHOD_DEFAULT = "the method's own"
_MAX_LISTED = 20

Output = Annotated[
    Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="The directory for the results.")
]
Fovs = Annotated[
    list[Path] | None,
    typer.Option(
        "--fov", help="Your own field-of-view masks, a file or directory, paired by name."
    ),
]
Metadata = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="A CSV or xlsx table with a file column. Its other columns join the results, and "
        "pixel_size gives each photograph's own.",
    ),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the dask scheduler at this address.")
]


def segment(
    inputs: Annotated[list[Path], typer.Argument(help="Photographs, and directories of them.")],
    output: Output,
    method: Annotated[
        str | None,
        typer.Option(metavar="|".join(METHOD_NAMES), show_default=DEFAULT_METHOD, help="Method."),
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="A saved model, in place of --method.", metavar="FILE")
    ] = None,
    classifier: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also measure this classifier's painted classes."),
    ] = None,
    fovs: Fovs = None,
    metadata: Metadata = None,
    scheduler: Scheduler = None,
    *,
    settings: Annotated[OptionValues, Expand(BatchSettings, "Batch")],
    preparation: Annotated[OptionValues, Expand(Preparation, "Preparation", _METHOD_DEFAULT)],
    thresholds: Annotated[OptionValues, Expand(Thresholds, "Thresholds", _METHOD_DEFAULT)],
    level_set: Annotated[OptionValues, Expand(LevelSetSettings, "With --method level-set")],
    measuring: Annotated[OptionValues, Expand(Measuring, "With --measure")],
) -> None:
    """Segment photographs into masks and a table. The same command resumes a stopped run."""
    from napari_retseg.batch.runner import segment_files
    from napari_retseg.cli.terminal import announce_compilation, print_status, show_progress
    from napari_retseg.segmentation.pipeline import resolve_method

    if method and model:
        raise RetsegError(f"Give --method or --model, not both: got {method} and {model}.")
    if level_set and method != "level-set":
        raise RetsegError(f"{_format_flags(level_set)} needs --method level-set.")
    batch = BatchSettings(**settings)
    for_measuring = measuring | {
        key: 1 for key in ("pixel_size", "measure_rejects") if settings.get(key)
    }
    if for_measuring and not (batch.measure or classifier):
        raise RetsegError(f"{_format_flags(for_measuring)} needs --measure.")
    selected = resolve_method(model or method or DEFAULT_METHOD)
    if level_set:
        from napari_retseg.segmentation.level_set.method import LevelSet

        selected = LevelSet(settings=LevelSetSettings(**level_set))
    with (
        announce_compilation() if selected.name != "network" or classifier else nullcontext(),
        show_progress("Segmenting") as progress,
    ):
        report = segment_files(
            inputs,
            output,
            selected,
            fovs=fovs,
            metadata=metadata,
            preparation=replace(selected.preparation, **preparation),
            thresholds=replace(selected.thresholds, **thresholds),
            settings=batch,
            classifier=classifier,
            measuring=Measuring(**measuring),
            scheduler=scheduler,
            progress=progress,
            say=print_status,
        )
    _print_summary(report)


def measure(
    masks: Annotated[list[Path], typer.Argument(help="Masks, and directories of them.")],
    output: Output,
    images: Annotated[
        list[Path] | None,
        typer.Option(help="The photographs, paired by name. Widths then come from their edges."),
    ] = None,
    fovs: Fovs = None,
    metadata: Metadata = None,
    scheduler: Scheduler = None,
    *,
    settings: Annotated[OptionValues, Expand(RunSettings, "Batch")],
    measuring: Annotated[OptionValues, Expand(Measuring, "Measuring")],
) -> None:
    """Measure width, tortuosity, branching and density in existing masks."""
    from napari_retseg.batch.runner import measure_files
    from napari_retseg.cli.terminal import print_status, show_progress

    with show_progress("Measuring") as progress:
        report = measure_files(
            masks,
            output,
            images=images,
            fovs=fovs,
            metadata=metadata,
            settings=RunSettings(**settings),
            measuring=Measuring(**measuring),
            scheduler=scheduler,
            progress=progress,
            say=print_status,
        )
    _print_summary(report)


def _format_flags(values: OptionValues) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in values)


def _print_summary(report: BatchReport) -> None:
    failed = report.having("failed")
    for file, reason in report.skipped[:_MAX_LISTED]:
        typer.echo(f"{file.name} skipped: {reason}.", err=True)
    if len(report.skipped) > _MAX_LISTED:
        typer.echo(f"All {len(report.skipped)} skipped files are in skipped.csv.", err=True)
    for row in [*failed, *report.having("edited")][:_MAX_LISTED]:
        page = f", page {row['page']}" if row["page"] else ""
        typer.echo(f"{Path(row['file']).name}{page} {row['status']}: {row['reason']}", err=True)
    if rejected := report.count_rejected():
        typer.echo(
            f"Rejected for their quality, and so not measured: {rejected}. "
            "--measure-rejects gives them numbers, and so does accepting them in Review.",
            err=True,
        )
    typer.echo(f"{report}. See {report.table}")
    if failed:
        raise typer.Exit(1)
