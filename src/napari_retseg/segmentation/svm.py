"""Li's classifier: an RBF support vector machine on per-pixel features.

The exact machine keeps thousands of support vectors, so it slows as training grows. Ours is held
to the span of a few fixed centres (the Nystroem method), so that prediction costs one small
matrix product for each pixel, however many pixels were learnt from.
"""

from dataclasses import asdict, dataclass
from typing import Any

import cv2
import numpy as np

from napari_retseg.core.array_types import Floats, Mask
from napari_retseg.core.thread_pool import parallel_map, split_into_bands
from napari_retseg.features.compute import (
    NETWORK_SCORE,
    Features,
    compute_plane_features,
    list_feature_names,
)
from napari_retseg.features.ridges import smooth_plane
from napari_retseg.features.settings import FeatureSettings
from napari_retseg.models.weights import Weights
from napari_retseg.preprocessing.prepared_image import Fundus
from napari_retseg.segmentation.method import Model
from napari_retseg.segmentation.network import Network
from napari_retseg.segmentation.settings import TrainingSettings

_CEILING_SIGMA = 1.5  # in pixels of a field of view 540 across
# Within this radius of a retained score, a ceiling lies at most this far below the threshold.
_CROSSING_RADIUS, _RETAINED_SCORE, _MAX_CUT_DEPTH = 4, 0.5, 0.3
_BAND_SIZE = 2**14  # pixels at a time
_TILE_SIZE = 2**18  # kernel values at a time, so that they stay in the processor's cache


def build_kernel_rows(centres: Floats, gamma: float) -> Floats:
    """Return (m, F + 2) rows whose product with a column (x, |x|^2, 1) is -gamma |x - centre|^2."""
    norms = (centres**2).sum(axis=1, keepdims=True)
    return np.float32(gamma) * np.hstack([2 * centres, -np.ones_like(norms), -norms])


def _complete_columns(columns: Floats) -> Floats:
    """Turn each column of ``columns`` (F + 2, n), which starts with x, into (x, |x|^2, 1)."""
    np.einsum("fn,fn->n", columns[:-2], columns[:-2], out=columns[-2])
    columns[-1] = 1
    return columns


def compute_rbf_kernel(rows: Floats, pixels: Floats) -> Floats:
    """Return (m, n): the RBF kernel between each centre and each column of ``pixels`` (F, n)."""
    exponent = rows @ _complete_columns(np.pad(pixels, ((0, 2), (0, 0))))
    return cv2.exp(exponent, exponent) if exponent.size else exponent  # five times numpy's speed


def get_base_score(features: Features) -> Floats:
    """Return the network's score if it is among the features, and otherwise 0, as (h, w)."""
    if NETWORK_SCORE in features.names:
        return features.values[features.names.index(NETWORK_SCORE)]
    return np.zeros(features.values.shape[1:], np.float32)


@dataclass(frozen=True, eq=False, kw_only=True)
class SvmModel(Model):
    """A trained SVM. If it was built on the network, it carries it, and corrects its score.

    The weights are ``centres`` (m, F), ``coefficients`` (m,), ``bias`` and ``gamma``, which give
    a decision value that is added to the network's score, or to 0. With no centres it is ``bias``.
    ``gamma`` is a scalar, or (F,) with a value for each feature. Two more are optional:

    - ``screen`` (F + 1,) is a linear function. Where it is below 0 the pixel is plain background,
      and no kernel is computed.
    - With ``ceiling``, the decision value is computed where the network's score is above that
      number, and is an upper limit on the score. So the model can only remove false alarms.

    Attributes
    ----------
    weights : Weights
        The arrays described above.
    features : FeatureSettings
    training : TrainingSettings
        With the ``c``, ``gamma`` and ``centres`` that were used.
    network : Network or None
        None for a model that was trained from scratch.
    learnt : str
        What training changed and how that was checked.
    """

    name = "svm"
    weights: Weights
    features: FeatureSettings
    training: TrainingSettings
    network: Network | None = None
    learnt: str = ""

    def score(self, fundus: Fundus) -> Floats:
        """Return the score of a prepared image on its working grid, float32 (h, w)."""
        if self.network and not len(self.weights["centres"]):
            return self._shift_score(self.network.score(fundus), fundus)
        return self.predict_score(compute_plane_features(fundus, self.features, self.network))

    def predict_score(self, features: Features) -> Floats:
        """As ``score``, from ``features`` that were computed with this model's settings."""
        base, fundus = get_base_score(features), features.fundus
        if not len(self.weights["centres"]):
            return self._shift_score(base, fundus)
        # One pixel beyond the rim too, since resampling reads it.
        inside = cv2.dilate(fundus.fov.view(np.uint8), np.ones((3, 3))).view(bool)
        if "ceiling" not in self.weights:
            return self._join_score(base + self._compute_decision(features, inside), fundus)
        # Averaged along the mask, so single pixels neither pierce a vessel nor remain of a mark.
        predicted, sigma = (
            inside & (base > self.weights["ceiling"]),
            _CEILING_SIGMA * fundus.grid.zoom,
        )
        total = smooth_plane(self._compute_decision(features, predicted) * predicted, sigma)
        fraction = smooth_plane(predicted, sigma)
        ceiling = np.divide(total, fraction, out=base.copy(), where=fraction > 1e-3)
        score = np.minimum(base, ceiling, out=ceiling)
        # Where a mark crosses a vessel, the cut is left shallow enough to be bridged.
        side = 2 * round(_CROSSING_RADIUS * fundus.grid.zoom) + 1
        retained = cv2.dilate((score > _RETAINED_SCORE).view(np.uint8), np.ones((side, side))).view(
            bool
        )
        np.maximum(
            score, self.weights["ceiling"] - _MAX_CUT_DEPTH, out=score, where=predicted & retained
        )
        return self._join_score(score, fundus)

    def _shift_score(self, base: Floats, fundus: Fundus) -> Floats:
        return (
            self._join_score(base + self.weights["bias"], fundus) if self.weights["bias"] else base
        )

    def _join_score(self, score: Floats, fundus: Fundus) -> Floats:
        """Bridge gaps and drop specks in a changed ``score``, as the network does in its own."""
        return self.network.join_score(score, fundus) if self.network else score

    def _compute_decision(self, features: Features, needed: Mask) -> Floats:
        """Return the decision value where it is ``needed``, and elsewhere the bias."""
        centres, coefficients, gamma = (
            self.weights[key] for key in ("centres", "coefficients", "gamma")
        )
        gain = np.sqrt(gamma) if gamma.ndim else None  # a gamma for each feature rescales them
        rows = build_kernel_rows(
            *((centres, float(gamma)) if gain is None else (centres * gain, 1))
        )
        values = features.values.reshape(len(features.names), -1)
        decision = np.full(needed.size, self.weights["bias"], np.float32)
        screen = "screen" in self.weights and features.unstandardise_weights(self.weights["screen"])

        def evaluate_band(band: tuple[int, int]) -> None:
            span = slice(*band)
            requested = needed.ravel()[span]
            if screen:
                linear_score = screen[0] @ values[:, span] + screen[1]
                np.copyto(decision[span], linear_score - 1, where=linear_score <= 0)
                requested = requested & (linear_score > 0)
            selected = band[0] + np.flatnonzero(requested)
            columns = np.empty((rows.shape[1], len(selected)), np.float32)
            features.get_standardised_pixels(selected, columns[:-2])
            if gain is not None:
                columns[:-2] *= gain[:, None]
            pixels, sums = _complete_columns(columns).T, np.empty(len(selected), np.float32)
            buffer = np.empty((_TILE_SIZE // len(rows), len(rows)), np.float32)
            for start, stop in split_into_bands(len(selected), len(buffer)):
                exponent = np.matmul(pixels[start:stop], rows.T, out=buffer[: stop - start])
                np.matmul(cv2.exp(exponent, exponent), coefficients, out=sums[start:stop])
            decision[selected] += sums

        parallel_map(evaluate_band, split_into_bands(len(decision), _BAND_SIZE))
        return decision.reshape(needed.shape)

    def check(self) -> None:
        """Raise ``ValueError`` if the weights do not fit the features or the network."""
        if self.network:
            self.network.check()
        count = len(list_feature_names(self.features, self.network))
        shapes = [self.weights[key].shape for key in ("centres", "bias")]
        has_valid_gamma = self.weights["gamma"].shape in ((), (count,))
        if shapes != [(*self.weights["coefficients"].shape, count), ()] or not has_valid_gamma:
            raise ValueError("its arrays do not fit its features")
        if "screen" in self.weights and self.weights["screen"].shape != (count + 1,):
            raise ValueError("its screen does not fit its features")
        if "ceiling" in self.weights and (self.weights["ceiling"].ndim or not self.network):
            raise ValueError("its ceiling does not fit its network")

    def describe(self) -> dict[str, Any]:
        """Return everything that decides the result, as a JSON value."""
        own = {"features": asdict(self.features), "training": asdict(self.training)}
        base = {"network": self.network.graph.get_header()} if self.network else {}
        return super().describe() | own | base | {"weights": self.weights.digest}

    def get_file_members(self) -> dict[str, bytes]:
        """Return the contents of the model file's members other than its header, by name."""
        return (
            self.network.get_file_members() if self.network else {}
        ) | self.weights.encode_members()
