"""Timers, and the baselines: the library methods that a user would otherwise choose."""

import subprocess
import sys
import time
from collections.abc import Callable
from os import PathLike

import numpy as np
from skimage.feature import multiscale_basic_features
from skimage.filters import sato
from skimage.segmentation import chan_vese
from sklearn.ensemble import RandomForestClassifier

import napari_retseg as rs
from napari_retseg.core.array_types import Array
from training.datasets import Case


def time_once(function: Callable[[], object]) -> float:
    """Return the wall-clock time of one call, in seconds."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_median(function: Callable[[], object], repeats: int = 7) -> float:
    """Return the median time in seconds, after one run that is not counted."""
    function()
    return float(np.median([time_once(function) for _ in range(repeats)]))


def format_ms(seconds: float) -> str:
    return f"{1000 * seconds:,.0f} ms"


def measure_peak_megabytes(code: str, *arguments: str | PathLike[str]) -> int:
    """The peak resident memory of a new Python that runs ``code``, with ``rs`` imported. Linux."""
    script = f"import sys, napari_retseg as rs; {code}; print(open('/proc/self/status').read())"
    status = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    return round(int(status.split("VmHWM:")[1].split()[0]) / 1024)


def time_baselines(case: Case) -> dict[str, float]:
    """Return each baseline's time on the image of ``case``, in seconds."""
    green, strokes = case.image[..., 1] / 255, rs.read_strokes(case.find_label_file("strokes"))
    forest = RandomForestClassifier(100, n_jobs=2, random_state=0)

    def compute_forest_features() -> Array:
        return multiscale_basic_features(green, sigma_min=1, sigma_max=8)

    features = compute_forest_features()
    fit_time = time_median(lambda: forest.fit(features[strokes > 0], strokes[strokes > 0]), 3)
    predict_time = time_median(lambda: forest.predict(features[case.fov]), 3)
    return {
        "Sato": time_median(lambda: sato(green, sigmas=(1, 2, 3))),
        "Chan-Vese": time_median(lambda: chan_vese(green, max_num_iter=20, tol=0), 3),
        "forest: features, prediction": time_median(compute_forest_features, 3) + predict_time,
        "forest: fit, prediction": fit_time + predict_time,
    }
