"""The ``retseg`` command. Each command imports what it needs as it runs, so ``--help`` is quick."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from napari_retseg.cli.batches import measure, segment
from napari_retseg.cli.export import export
from napari_retseg.cli.learning import evaluate, train
from napari_retseg.cli.options import Command, Group, wrap_command
from napari_retseg.cli.report import report
from napari_retseg.core.errors import RetsegError

app = typer.Typer(
    cls=Group,
    help="Segment and measure the blood vessels in retinal photographs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"napari-retseg {version('napari-retseg')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def view(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            exists=True,
            help="Images, directories of them, or a directory of results. By default, a sample.",
        ),
    ] = None,
    grader: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Stored with each correction. By default, Review asks."),
    ] = None,
    blind: Annotated[
        bool,
        typer.Option(
            "--blind",
            help="Read a study from its predictions, blind to other readings. "
            "An unfinished reading by the same grader is resumed.",
        ),
    ] = False,
    sample: Annotated[
        int | None, typer.Option(min=1, help="With --blind: read this many random images.")
    ] = None,
) -> None:
    """Open photographs in napari and analyse them, or review a directory of results."""
    from napari_retseg.study.database import is_study

    if sample and not blind:
        raise RetsegError(f"--sample {sample} needs --blind.")
    if blind and not (paths and len(paths) == 1 and is_study(paths[0])):
        raise RetsegError("--blind needs one directory of results.")
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        if study := next(filter(is_study, paths or []), None):
            raise RetsegError(f"Review needs a display. 'retseg report {study}' needs none.")
        typer.echo("There is no display, so the masks and overlays go into files.")
        _write_results_headless(paths or [])
        return
    import napari

    from napari_retseg.widgets.contributions.launcher import open_viewer

    if blind and paths:
        from napari_retseg.study.study import open_study

        paths = [open_study(paths[0], grader).start_reading(sample, resume=True).folder]
    viewer = open_viewer(paths or [], grader=grader)
    napari.run()
    del viewer  # held until the window has closed


def _write_results_headless(paths: list[Path]) -> None:
    import napari_retseg as rs

    directory = Path("output").absolute()
    if not paths:
        from importlib.resources import files

        paths = [Path(str(files("skimage.data") / "retina.jpg"))]
    report = rs.segment_files(paths, directory, settings=rs.BatchSettings(overlays=True))
    for row in report.rows:
        typer.echo(
            row["reason"]
            or f"Mask: {directory / row['mask']}\nOverlay: {directory / row['overlay']}"
        )
    if report.having("failed"):
        raise typer.Exit(1)


for _function in (view, segment, measure, report, train, evaluate, export):
    app.command(cls=Command)(wrap_command(_function))
