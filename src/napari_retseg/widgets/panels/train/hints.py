"""What the next stroke will do, stated before the user paints it."""

from typing import Literal

from napari_retseg.learning.class_definitions import ClassDefinition
from napari_retseg.segmentation.strokes import BACKGROUND, FIRST_CLASS_LABEL, VESSEL

type Learner = Literal["network", "scratch", "classes"]

_VESSEL_EFFECTS = {
    VESSEL: "A Vessel stroke adds vessel to this image.",
    BACKGROUND: "A Background stroke removes vessel from this image.",
}
_MODEL_EFFECTS: dict[tuple[Learner, int], str] = {
    ("network", VESSEL): "It does not change the model; whole masks do.",
    ("network", BACKGROUND): "It seldom changes the model: only for an artefact that is unlike "
    "any vessel. To teach another structure, add a class.",
    ("scratch", VESSEL): "It also trains the model, which needs Background strokes too.",
    ("scratch", BACKGROUND): "It also trains the model, which needs Vessel strokes too.",
}
_NEGATIVE_EFFECTS = {
    VESSEL: "A Vessel stroke teaches that this is none of your classes, and marks it as vessel.",
    BACKGROUND: "A Background stroke teaches that this is none of your classes. It also means "
    "not vessel, so on a vessel use the Vessel brush.",
}
_REMOVAL = " It is removed from the vessel mask, with any vessel that resembles it: check for that."


def describe_stroke(
    label: int | None, definition: ClassDefinition | None, learner: Learner, is_pinned: bool
) -> str:
    """Describe the effect of a stroke of ``label``, where None is the eraser.

    ``is_pinned`` says that a loaded model, or another layer's labels, replaces the strokes.
    """
    if not label:
        return "The eraser removes strokes, and what they taught."
    is_class = label >= FIRST_CLASS_LABEL
    if is_pinned:
        effect = "" if is_class or learner == "classes" else f"{_VESSEL_EFFECTS[label]} "
        return f"{effect}Strokes train nothing now: the model comes from a file or another layer."
    if not is_class:
        if learner == "classes":
            return _NEGATIVE_EFFECTS[label]
        return f"{_VESSEL_EFFECTS[label]} {_MODEL_EFFECTS[learner, label]}"
    if learner != "classes":
        return 'This label is a class. Set Teach to "painted classes" to train on it.'
    name = definition.name if definition else f"class {label}"
    removal = _REMOVAL if definition and definition.not_vessel else ""
    return (
        f"A stroke teaches “{name}” for every image, so keep the brush inside it. Unpainted "
        f"retina counts as probable background.{removal}"
    )
