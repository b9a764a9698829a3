"""The report's sections about single images: the galleries, and the list of those left out.

Unless the page is ``identifiable``, an image is named by its number and described only in the
product's own phrases. File names, error messages and graders' comments can all name a patient.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd

from napari_retseg.core.array_types import Array
from napari_retseg.core.errors import RetsegError
from napari_retseg.eye.eye import Eye
from napari_retseg.eye.overlay import draw_overlay
from napari_retseg.io.mask_io import encode_image
from napari_retseg.report.diagram import DIAGRAM_SIZE, draw_diagram
from napari_retseg.report.formatting import encode_data_url
from napari_retseg.study.review_priority import get_text_column, list_file_names, sort_worst_first
from napari_retseg.study.study import Study

GALLERY_SIZE = 6
"""How many of the worst images are shown, and how many at random."""
MAX_LISTED = 30
_INCLUDED = ("measured", "unmeasured")
_REGISTRATION_DOUBTS = r"registration: [^;]*"
_FIXED_REASONS = {"failed": "It could not be read or analysed", "excluded": "Excluded on review"}


@dataclass(frozen=True)
class GalleryItem:
    """One image of a gallery."""

    name: str
    caption: str
    source: str | None
    """A data URL, or None if the image could not be opened."""


def rank_images(table: pd.DataFrame, cohort: pd.DataFrame, identifiable: bool) -> pd.DataFrame:
    """Describe each image, worst first.

    Parameters
    ----------
    table
        The study's table, without the user's columns.
    cohort
        From `describe_cohort`.
    identifiable
        Whether ``name`` and ``reason`` may hold file names and free text.

    Returns
    -------
    DataFrame
        ``number``, ``outcome``, ``name``, ``caption``, and the ``reason`` for leaving it out.
    """
    if not identifiable:
        doubts = get_text_column(table, "doubts").str.replace(
            _REGISTRATION_DOUBTS, "it disagrees with another image of the eye", regex=True
        )
        table = table.assign(doubts=doubts)
    ranked = sort_worst_first(table)
    outcomes, findings = cohort["outcome"][ranked.index], get_text_column(ranked, "why")
    names = "No. " + ranked["number"].astype(str)
    if identifiable:
        names += ", " + list_file_names(ranked)
        comments = get_text_column(ranked, "verdict_reason")
        reasons = findings.str.removeprefix("Failed: ").mask(outcomes == "excluded", comments)
    else:
        findings = findings.mask(outcomes == "failed", "")
        reasons = outcomes.map(_FIXED_REASONS).fillna(findings)
    is_copy = (outcomes == "excluded") & (get_text_column(ranked, "verdict") != "excluded")
    sentences = (
        findings,
        get_text_column(ranked, "corrected").mask(lambda parts: parts != "", "Corrected"),
        get_text_column(ranked, "verdict").str.capitalize(),
    )
    captions = [" ".join(f"{s}." for s in row if s) for row in zip(*sentences, strict=True)]
    return ranked[["number"]].assign(
        outcome=outcomes,
        name=names,
        caption=captions,
        reason=reasons.mask(is_copy, "An identical image was excluded on review"),
    )


def list_left_out(ranked: pd.DataFrame) -> pd.DataFrame:
    """The rows of `rank_images` whose numbers are not used."""
    return ranked[~ranked["outcome"].isin(_INCLUDED)]


def build_galleries(
    study: Study, ranked: pd.DataFrame, identifiable: bool
) -> dict[str, list[GalleryItem]]:
    """Draw the worst images and a random sample, by title. ``ranked`` is from `rank_images`."""
    included = ranked[ranked["outcome"].isin(_INCLUDED)]
    # A small study is divided between the first two galleries.
    worst = included[: min(GALLERY_SIZE, (len(included) + 1) // 2)]
    others = included.drop(worst.index).sort_index()
    left_out = ranked[ranked["outcome"].isin(["rejected", "excluded", "mismatched"])]
    selections = {
        "The worst of those that count": worst,
        "Others, at random": others.sample(min(GALLERY_SIZE, len(others)), random_state=0),
        "The worst of those left out": left_out[: GALLERY_SIZE // 2],
    }

    def build_item(number: int, name: str, caption: str) -> GalleryItem:
        try:
            pixels = (_draw_overlay if identifiable else draw_diagram)(study.eye(number))
        except RetsegError:
            return GalleryItem(name, f"{caption} The photograph could not be opened.", None)
        source = encode_data_url("image/jpeg", encode_image(pixels, "JPEG"))
        return GalleryItem(name, caption, source)

    return {
        title: [build_item(*row) for row in rows[["number", "name", "caption"]].to_numpy()]
        for title, rows in selections.items()
        if len(rows)
    }


def _draw_overlay(eye: Eye) -> Array:
    """The overlay on the photograph, reduced, and black outside the field of view."""
    pixels = draw_overlay(
        eye.image, eye.mask, arteries=eye.arteries, veins=eye.veins, disc=eye.disc, fovea=eye.fovea
    )
    pixels[~eye.fov] = 0
    left, top, width, height = cv2.boundingRect(eye.fov.astype(np.uint8))
    scale = min(DIAGRAM_SIZE / max(width, height), 1)
    field = pixels[top : top + height, left : left + width]
    return cv2.resize(field, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
