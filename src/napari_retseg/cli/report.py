"""``retseg report``."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    results: Annotated[
        Path, typer.Argument(metavar="RESULTS", help="The folder that retseg segment wrote.")
    ],
    metadata: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A CSV or xlsx table with a file column, and any others: person, group, visit, "
            "pixel_size. It is added to the study's metadata.",
        ),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", show_default="group", help="The column to group by."),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(
            metavar="GROUP",
            show_default="control, or the first",
            help="The group that the others are compared with.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", show_default="RESULTS/report.html", help="The page."
        ),
    ] = None,
    pictures: Annotated[
        bool, typer.Option(help="Show diagrams of some eyes. A vessel tree can identify a person.")
    ] = True,
    identifiable: Annotated[
        bool,
        typer.Option(
            "--identifiable",
            help="Show file names, reasons for exclusion and the photographs. Not for sharing.",
        ),
    ] = False,
) -> None:
    """Describe a study in one web page: numbers by group, change, agreement and methods."""
    from napari_retseg.cli.terminal import print_status, show_progress
    from napari_retseg.report.page import write_report

    with show_progress("Measuring") as progress:
        page = write_report(
            results,
            output,
            metadata=metadata,
            by=by,
            reference=reference,
            pictures=pictures,
            identifiable=identifiable,
            progress=progress,
            warn=print_status,
        )
    typer.echo(f"See {page}")
