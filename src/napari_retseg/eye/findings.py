"""What follows from an Eye's parts, besides its numbers: its side, and doubts as text."""

from typing import TYPE_CHECKING

import numpy as np

from napari_retseg.anatomy.plausibility import infer_side, list_anatomy_doubts

if TYPE_CHECKING:
    from napari_retseg.eye.eye import Eye

# Of DeepDRiD's training photographs that are not rejects, a tenth have a lower mean confidence,
# and a twentieth have a fraction of arteries outside this range.
_MIN_CONFIDENCE = 0.875
_ARTERY_FRACTIONS = (0.25, 0.65)
_MAX_REMOVED_FRACTION = 0.1


def infer_image_side(eye: Eye) -> str | None:
    """The disc lies towards the nose: to the right of the fovea in an image of a right eye."""
    moved = "disc" in eye.corrections or "fovea" in eye.corrections
    if moved and eye.disc and eye.fovea:
        return infer_side(eye.disc, eye.fovea)
    return eye.predictions.landmarks.side


def get_withheld_reason(eye: Eye) -> str | None:
    """Return why ``eye`` has no numbers, or None if it has them."""
    area = eye.predictions.valid_area
    is_excluded = eye.verdict is not None and not eye.verdict.accepted
    if area is not None and not is_excluded and (eye.fov & ~area).any():
        return (
            "The field of view was enlarged after the vessels were predicted. Run the batch again."
        )
    if eye.verdict:
        suffix = f": {eye.verdict.reason.rstrip('.')}" if eye.verdict.reason else ""
        return None if eye.verdict.accepted else f"Excluded{suffix}."
    if eye.quality.grade == "reject" and not eye.measure_rejects:
        reason = ", ".join(eye.quality.reasons) or "poor quality"
        return f"Rejected ({reason}). It has no numbers unless it is accepted."
    return None


def compute_class_confidence(eye: Eye) -> float | None:
    """From 0.5 to 1: the mean confidence of the pixels that have a class."""
    percents = eye.confidence
    count = np.count_nonzero(percents)
    return float(percents.sum(dtype=np.int64) / count / 100) if count else None


def list_doubts(eye: Eye) -> tuple[str, ...]:
    """Return the doubts about the landmarks, the classes and then the calibres."""
    doubts = []
    if eye.disc is None:
        doubts.append("no optic disc found")
    elif eye.fovea is None and eye.side is None:
        doubts.append("no fovea found and the side is unclear: the image may be rotated")
    doubts += list_anatomy_doubts(eye.disc, eye.fovea, eye.pixel_size)
    image_side = infer_image_side(eye)
    is_contradicted = eye.laterality and image_side and image_side != eye.laterality
    if is_contradicted and "side" not in eye.corrections:
        doubts.append(
            f"the file says {eye.laterality} eye, but the image looks like a {image_side}"
        )
    if eye.vessel_classes.reason:
        doubts.append("arteries and veins cannot be told apart")
    elif confidence := compute_class_confidence(eye):
        arteries, veins = np.count_nonzero(eye.arteries), np.count_nonzero(eye.veins)
        if not _ARTERY_FRACTIONS[0] <= arteries / (arteries + veins) <= _ARTERY_FRACTIONS[1]:
            doubts.append(
                f"doubtful arteries and veins: few {'arteries' if arteries < veins else 'veins'}"
            )
        elif confidence < _MIN_CONFIDENCE:
            doubts.append("doubtful arteries and veins")
    if (fraction := _measure_removed_fraction(eye)) > _MAX_REMOVED_FRACTION:
        doubts.append(f'a "not vessel" class covers {fraction:.0%} of the predicted vessels')
    if eye.report:
        doubts += map(str, eye.report.doubts)
    return tuple(doubts)


def _measure_removed_fraction(eye: Eye) -> float:
    """The fraction of the default method's vessels that the classifier marks "not vessel"."""
    classifier = eye.predictions.classifier
    if not (classifier and classifier.not_vessel):
        return 0.0
    reference = eye.predictions.reference_classes
    labels = eye.painted[reference.arteries | reference.veins]
    return float(np.isin(labels, list(classifier.not_vessel)).mean()) if labels.size else 0.0
