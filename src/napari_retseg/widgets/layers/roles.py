"""The roles of the plugin's layers. A layer's name is its source's name followed by its role."""

VESSELS = "vessels"
CLASSES = "arteries and veins"
DISC = "optic disc"
CUP = "optic cup"
FOVEA = "fovea"
FOV = "field of view"
GRADABLE = "gradable area"
STROKES = "strokes"
SCORE = "score"
REVIEW = "review"
"""Review's combined vessel and class labels."""
REVIEW_OVERLAY = "review overlay"

PARTS = {
    FOV: "fov",
    VESSELS: "mask",
    CLASSES: "classes",
    DISC: "disc",
    CUP: "cup",
    FOVEA: "fovea",
    STROKES: "strokes",
}
"""The part of an Eye that each correctable role shows, in dependency order."""
ROLES = {part: role for role, part in PARTS.items()}
MARKER_ROLES = (DISC, CUP, FOVEA)
