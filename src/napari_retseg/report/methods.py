"""The report's methods paragraph. It says only what the study's own records show was done."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import pandas as pd
from natsort import natsorted

from napari_retseg.report.cohort import is_in_pixels
from napari_retseg.report.variables import get_values
from napari_retseg.study.review_priority import get_text_column
from napari_retseg.study.study import Study

StoredSettings = Mapping[str, Any]
"""The content of one ``settings-*.json``."""

_DIGEST_LENGTH = 12
_REFERENCES = {
    "retseg": "The napari-retseg developers. napari-retseg, version {version}. Software.",
    "li": "Li M, Ma Z, Liu C, Zhang G, Han Z. Robust retinal blood vessel segmentation based on "
    "reinforcement local descriptions. BioMed Research International, 2017.",
    "xiao": "Xiao Z, Adel M, Bourenane S. Bayesian method with spatial constraint for retinal "
    "vessel segmentation. Computational and Mathematical Methods in Medicine, 2013.",
    "knudtson": "Knudtson MD, Lee KE, Hubbard LD, Wong TY, Klein R, Klein BE. Revised formulas for "
    "summarizing retinal vessel diameters. Current Eye Research, 2003; 27(3): 143-149.",
}
"""In the order in which the paragraph can cite them."""
_SEGMENTERS = {
    "network": "a convolutional network",
    "svm": "a support vector machine [li]",
    "taught": "a convolutional network, adapted to further labels by a support vector machine [li]",
    "level-set": "a Bayesian level set [xiao]",
}
_WIDTH_SOURCES = {
    "photograph": "Calibres were taken from intensity profiles across each vessel in the "
    "photograph, as the width at half depth corrected for that photograph's blur. Vessel density "
    "is centreline length times calibre, over the gradable area.",
    "mask": "Where there was no photograph, calibres were the widths of the vessel mask, and "
    "vessel density its fraction of the measured area.",
}
_PROTOCOLS = {
    "crae_vessels": "For the central retinal artery and vein equivalents (CRAE, CRVE), arteries "
    "and veins were traced as two trees. Each trunk that enters the ring between 2 and 3 disc "
    "radii from the disc's centre was measured between its forks: in the ring and at the nearest "
    "points outside it, from 1.25 to about 3.5 radii (5 if little was free), up to a length of "
    "1.5 radii. Its calibre is the mean of those points, each clipped to within a factor of 1.6 "
    "of their median. Its branches replaced it only if it was too short or ran against another "
    "vessel. Calibres were corrected for foreshortening. The 6 trunks of each class that ranked "
    "highest by calibre times contrast to the power 0.4, or as few as 3, were combined by the "
    "revised formulas [knudtson], provided that 58% of the ring was visible. AVR is their ratio.",
    "temporal_avr": "Temporal calibres are means over the most prominent 8 disc radii of vessel "
    "of each class, between 2 and 6 radii from the disc on its temporal side. That radius was "
    "the geometric mean of the disc's and of a fifth of its distance from the fovea.",
    "major_width": "Major vessel width and tortuosity were taken along a fixed length of the most "
    "prominent vessels.",
    "vertical_cup_disc_ratio": "A network outlined the optic cup in the photograph, with no "
    "measure of depth. The vertical cup-to-disc ratio is its height over the disc's.",
}
"""How this release measures, by a column that shows that it did."""


@dataclass(frozen=True)
class Methods:
    """The report's last section."""

    paragraph: str
    references: list[str]
    settings: dict[str, str]
    """In full, by the name of their file and how many images they were used for."""


@dataclass(frozen=True)
class Analyses:
    """Which of the report's optional analyses were made."""

    has_differences: bool = False
    has_change: bool = False
    has_registration: bool = False
    has_agreement: bool = False
    blind_reading_count: int = 0


def load_run_settings(study: Study, table: pd.DataFrame) -> dict[str, StoredSettings]:
    """Load the settings that the rows of ``table`` were made with, by name, commonest first."""
    names = get_text_column(table, "settings")
    return {
        str(name): study.settings(str(name)) for name in names[names != ""].value_counts().index
    }


def describe_methods(
    table: pd.DataFrame,
    cohort: pd.DataFrame,
    run_settings: Mapping[str, StoredSettings],
    analyses: Analyses,
) -> Methods:
    """Write a paragraph to adapt for a paper, with its references and the full settings.

    Parameters
    ----------
    table, cohort
        The study's table, and its `describe_cohort`.
    run_settings
        From `load_run_settings`.
    analyses
        What the rest of the report holds.
    """
    # A row's version is the release that measured it, which may be later than its segmentation's.
    versions = set(get_text_column(table, "version")) - {""}
    segmenting_versions = {str(values.get("version", "")) for values in run_settings.values()} - {
        ""
    }
    releases = " and ".join(natsorted(versions or segmenting_versions)) or version("napari-retseg")
    sentences = [
        f"The {len(table):,} photographs were analysed with napari-retseg {releases} [retseg].",
    ]
    if versions and segmenting_versions - versions:
        earlier = " and ".join(natsorted(segmenting_versions))
        sentences.append(
            f"They had been segmented with version {earlier}, and were measured again."
        )
    sentences += [*_describe_models(run_settings.values(), cohort), _describe_review(table)]
    if (is_measured := cohort["outcome"] == "measured").any():
        sentences += _describe_measuring(table[is_measured])
        sentences += _describe_statistics(cohort[is_measured], analyses)

    paragraph, references = " ".join(sentences), []
    for key, reference in _REFERENCES.items():
        if f"[{key}]" in paragraph:
            references.append(reference.format(version=releases))
            paragraph = paragraph.replace(f"[{key}]", f"[{len(references)}]")
    # Class names are added last, so that none is taken for a citation.
    paragraph = " ".join([paragraph, *dict.fromkeys(_describe_classifiers(run_settings.values()))])
    counts = get_text_column(table, "settings").value_counts()
    settings = {
        f"{name}, for {counts[name]:,} of the photographs": "; ".join(_flatten_settings(values))
        for name, values in run_settings.items()
    }
    return Methods(paragraph, references, settings)


def _describe_models(
    run_settings: Collection[StoredSettings], cohort: pd.DataFrame
) -> Iterator[str]:
    if segmenters := dict.fromkeys(_describe_segmenter(r) for r in run_settings if "method" in r):
        yield f"Vessels were segmented by {', or by '.join(segmenters)}."
    if any("anatomy" in values for values in run_settings):
        yield (
            "Further networks told arteries from veins, found the optic disc and the fovea, and "
            "graded each photograph's quality."
        )
        rejected_count = int((cohort["outcome"] == "rejected").sum())
        yield f"{_format_count(rejected_count).capitalize()} left out for poor quality."


def _describe_segmenter(values: StoredSettings) -> str:
    is_taught = values["method"] == "svm" and "network" in values
    method: str = "taught" if is_taught else values["method"]
    phrase = _SEGMENTERS.get(method, method)
    digest = values.get("weights") or values.get("network", {}).get("digest")
    return f"{phrase} (model {digest[:_DIGEST_LENGTH]})" if digest else phrase


def _describe_classifiers(run_settings: Collection[StoredSettings]) -> Iterator[str]:
    for classifier in filter(None, (values.get("classifier") for values in run_settings)):
        names = {f"“{entry['name']}”": entry["not_vessel"] for entry in classifier["classes"]}
        yield (
            f"A support vector machine trained on the user's labels (model "
            f"{classifier['weights'][:_DIGEST_LENGTH]}) classified pixels as {', '.join(names)}; "
            "each class is given as its total area and its number of connected regions."
        )
        if removed := [name for name, is_removed in names.items() if is_removed]:
            yield f"Pixels of {', '.join(removed)} were removed from the vessels before measuring."


def _describe_review(table: pd.DataFrame) -> str:
    verdicts = get_text_column(table, "verdict")
    accepted, excluded = (int((verdicts == word).sum()) for word in ("accepted", "excluded"))
    corrected = int((get_text_column(table, "corrected") != "").sum())
    if not (accepted or excluded or corrected):
        return "No verdicts or corrections were made."
    return (
        f"On review, {_format_count(accepted)} accepted, {_format_count(excluded)} excluded and "
        f"{_format_count(corrected)} corrected."
    )


def _describe_measuring(rows: pd.DataFrame) -> Iterator[str]:
    is_current = get_text_column(rows, "version") == version("napari-retseg")
    current = rows[is_current]
    sources = set(get_text_column(current, "width_source"))
    yield from (sentence for source, sentence in _WIDTH_SOURCES.items() if source in sources)
    yield from (text for key, text in _PROTOCOLS.items() if get_values(current, key).notna().any())
    if choice_count := int(get_text_column(current, "corrected").str.contains("trunk").sum()):
        yield f"A grader changed the choice of trunks in {choice_count:,} of the photographs."
    if not is_current.all():
        yield (
            f"{int((~is_current).sum()):,} of the photographs were measured by another release, "
            "whose manual gives its calibre protocol."
        )
    if cropped_count := int(get_text_column(rows, "measured_region").str.contains("pole").sum()):
        yield f"In {cropped_count:,} widefield images, only the posterior pole was measured."
    in_pixels = is_in_pixels(rows)
    if in_pixels.all():
        yield "Lengths are in pixels."
    else:
        scope = "where one was given" if in_pixels.any() else "given for each photograph"
        yield f"Lengths are in micrometres, from the pixel size {scope}."


def _describe_statistics(cohort: pd.DataFrame, analyses: Analyses) -> Iterator[str]:
    if (cohort["person"] != "").any():
        yield (
            "The photographs of one eye at one visit were averaged, weighted by their quality and "
            "gradable area, and then each person's eyes."
        )
        if not cohort["is_baseline"].all():
            yield "Groups are described at each person's first measured visit."
    if analyses.has_registration:
        yield (
            "Photographs of one eye were registered by their vessels, and change in calibre and "
            "tortuosity was measured on the same stretches of vessel, with the local magnification "
            "removed."
        )
    if analyses.has_change:
        yield "Change is from each eye's first measured visit."
    if analyses.has_differences:
        yield (
            "Differences between groups have unadjusted 95% confidence intervals by Welch's "
            "method, allowing for the pairing of any persons who are in both groups."
        )
    if analyses.blind_reading_count:
        yield (
            f"Further readings ({analyses.blind_reading_count}) were made blind to the first, each "
            "starting from the automatic result."
        )
    if analyses.has_agreement:
        yield (
            "Agreement is given as the two-way intraclass correlation for absolute agreement of "
            "single readings, and as Bland-Altman 95% limits."
        )


def _format_count(count: int) -> str:
    return {0: "none was", 1: "1 was"}.get(count, f"{count:,} were")


def _flatten_settings(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            value = {str(index): entry for index, entry in enumerate(value, 1)}
        if isinstance(value, Mapping):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield f"{prefix}{key} = {', '.join(map(str, value))}"
        elif value is not None:
            is_digest = isinstance(value, str) and len(value) == 64
            yield f"{prefix}{key} = {value[:_DIGEST_LENGTH] if is_digest else value}"
