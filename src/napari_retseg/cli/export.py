"""``retseg export``."""

from pathlib import Path
from typing import Annotated

import typer


def export(
    results: Annotated[
        Path, typer.Argument(metavar="RESULTS", help="The directory that retseg segment wrote.")
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="A new directory, or that of an earlier export."),
    ],
    include_unreviewed: Annotated[
        bool, typer.Option("--all", help="Also export the images that have no verdict.")
    ] = False,
    images: Annotated[
        bool, typer.Option("--images", help="Also write each image as a PNG without metadata.")
    ] = False,
) -> None:
    """Write the accepted images' labels as indexed PNGs, to train your own network on."""
    from napari_retseg.cli.terminal import print_status, show_progress
    from napari_retseg.study.label_export import export_labels
    from napari_retseg.study.study import open_study

    with show_progress("Exporting") as progress:
        exported = export_labels(
            open_study(results),
            output,
            accepted_only=not include_unreviewed,
            include_images=images,
            progress=progress,
        )
    for number, reason in exported.failures.items():
        print_status(f"Image {number} was not exported: {reason}")
    noun = "image" if exported.image_count == 1 else "images"
    typer.echo(f"Exported the labels of {exported.image_count} {noun}. See {exported.manifest}")
    if exported.failures:
        raise typer.Exit(1)
