"""The report's plots, as SVG."""

import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from typing import Any
from unicodedata import east_asian_width

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from napari_retseg.report.statistics import compute_limits_of_agreement

_MAX_VECTOR_POINTS = 2000  # more are drawn as one bitmap, which browsers can still print
_MAX_FOREGROUND_POINTS = 30  # more are drawn beneath their median
_MAX_COURSES = 500  # in a panel: more are illegible, and take seconds to draw
_LINE_HEIGHT, _CHARACTER_WIDTH = 0.16, 0.08  # inches
_COLOUR = "#2a6fb0"
_STYLE: Any = {
    "svg.fonttype": "none",  # text stays editable, in any script
    "svg.hashsalt": "retseg",  # the same study gives the same file
    "text.parse_math": False,
    "text.usetex": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.size": 9,
    "font.family": ["DejaVu Sans", "sans-serif"],
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
}


def plot_groups(points: Mapping[str, pd.Series[float]], title: str) -> bytes:
    """Plot a strip for each group: every point, the median and the quartiles."""
    point_count = sum(map(len, points.values()))
    random, file = np.random.default_rng(0), BytesIO()
    labels, title = [_wrap_label(group, 16) for group in points], _wrap_label(title, 40)
    margins = 0.2 + _estimate_width(labels), 0.3 + _estimate_height([title]), 0.08
    with _write_figure(file, 4.2, 0.7 + 0.45 * max(len(points), 1.5), margins) as figure:
        axes = figure.subplots()
        for index, values in enumerate(points.values()):
            if values.empty:
                continue
            jitter = random.uniform(-0.25, 0.25, len(values))
            zorder = 3 if len(values) < _MAX_FOREGROUND_POINTS else 1
            _plot_points(axes, values, pd.Series(index + jitter), point_count, zorder)
            low, median, high = values.quantile([0.25, 0.5, 0.75])
            axes.plot([low, high], [index, index], color="black", linewidth=1)
            axes.plot([median, median], [index - 0.33, index + 0.33], color="black", linewidth=2)
        axes.set(xlabel=title, ylim=(len(points) - 0.5, -0.5))
        axes.set_yticks(range(len(points)), labels)
        axes.locator_params(axis="x", nbins=5)
    return file.getvalue()


def plot_bland_altman(pairs: Mapping[str, pd.DataFrame]) -> bytes:
    """Plot ``second - first`` against their mean, with a panel for each title in ``pairs``."""
    file = BytesIO()
    row_count = -(-len(pairs) // 3)
    with _write_figure(file, 9, 2.4 * row_count, (0.8, 0.5, 0.3)) as figure:
        figure.subplots_adjust(wspace=0.4, hspace=0.5)
        for index, (title, pair) in enumerate(pairs.items(), 1):
            axes = figure.add_subplot(row_count, 3, index)
            differences = pair["second"] - pair["first"]
            _plot_points(axes, pair.mean(axis="columns"), differences, len(pair))
            axes.axhline(differences.mean(), color="black", linewidth=1.5)
            for limit in compute_limits_of_agreement(differences):
                axes.axhline(limit, color="black", linewidth=1, linestyle="--")
            axes.set(title=title, xlabel="Mean of the two", ylabel="Difference")
            axes.locator_params(nbins=5)
    return file.getvalue()


def plot_courses(eyes: pd.DataFrame, title: str, time_label: str) -> bytes:
    """Plot each eye's values against time, with a panel for each group.

    A large group shows a random sample of its eyes, and says so.

    Parameters
    ----------
    eyes
        ``group``, ``eye`` (an integer), ``time`` and ``value``, in time order within each eye.
    title, time_label
        The labels of the axes.
    """
    file, groups = BytesIO(), eyes.groupby("group")
    column_count = min(groups.ngroups, 3)
    row_count = -(-groups.ngroups // column_count)
    title, panels = _wrap_label(title, 50), {}
    for group, rows in groups:
        label, eye_numbers = _wrap_label(str(group), 42 // column_count), rows["eye"].unique()
        if len(eye_numbers) > _MAX_COURSES:
            label += f"\n({_MAX_COURSES} of {len(eye_numbers):,} eyes)"
            eye_numbers = np.random.default_rng(0).choice(eye_numbers, _MAX_COURSES, replace=False)
        panels[group] = label, rows[rows["eye"].isin(eye_numbers)]
    label_height = _estimate_height(label for label, _ in panels.values())
    top = 0.2 + _estimate_height([title]) + label_height
    height = top + 0.5 + 1.5 * row_count + (label_height + 0.15) * (row_count - 1)
    with _write_figure(file, 4.4, height, (0.65, 0.5, top)) as figure:
        figure.subplots_adjust(wspace=0.1, hspace=(label_height + 0.15) / 1.5)
        grid = figure.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False)
        for axes, (label, rows) in zip(grid.flat, panels.values(), strict=False):
            points = rows[["time", "value"]].to_numpy(float)
            courses = [points[indices] for indices in rows.groupby("eye").indices.values()]
            lines = LineCollection(courses, colors=_COLOUR, linewidths=0.8)
            lines.set_alpha(float(np.clip(3 / np.sqrt(len(courses)), 0.05, 0.7)))
            lines.set_rasterized(len(eyes) > _MAX_VECTOR_POINTS)
            axes.add_collection(lines)
            if not lines.get_rasterized():  # so many markers would hide the lines
                _plot_points(axes, rows["time"], rows["value"], len(eyes))
            axes.set_title(label, y=1)
            axes.locator_params(axis="x", nbins=4, integer=bool((eyes["time"] % 1 == 0).all()))
            axes.locator_params(axis="y", nbins=5)
            axes.margins(x=0.12)
        for axes in grid.flat[groups.ngroups :]:
            axes.set_visible(False)
        figure.suptitle(title, fontsize=9, fontweight="bold")
        figure.supxlabel(time_label, fontsize=9)
    return file.getvalue()


@contextmanager
def _write_figure(
    file: BytesIO, width: float, height: float, margins: tuple[float, float, float]
) -> Iterator[Figure]:
    """Yield a figure, and save it to ``file`` afterwards.

    Its size and its left, bottom and top ``margins`` are in inches. A layout engine would double
    the time that a report takes.
    """
    left, bottom, top = margins
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw them
        figure = Figure(figsize=(width, height))
        figure.subplots_adjust(left / width, bottom / height, 1 - 0.2 / width, 1 - top / height)
        yield figure
        figure.savefig(file, format="svg", dpi=250, metadata={"Date": None, "Creator": None})


def _plot_points(
    axes: Axes, x: pd.Series[float], y: pd.Series[float], total_count: int, zorder: int = 1
) -> None:
    axes.scatter(
        x,
        y,
        s=np.clip(125 / np.sqrt(len(x)), 2, 18),
        color=_COLOUR,
        alpha=0.7,
        linewidths=0,
        zorder=zorder,
        rasterized=total_count > _MAX_VECTOR_POINTS,
    )


def _estimate_width(labels: Iterable[str]) -> float:
    """Return the width of the widest line in inches. East Asian characters count twice."""
    lines = (line for label in labels for line in label.splitlines())
    counts = (sum(1 + (east_asian_width(letter) in "WF") for letter in line) for line in lines)
    return _CHARACTER_WIDTH * max(counts, default=0)


def _estimate_height(labels: Iterable[str]) -> float:
    return _LINE_HEIGHT * max(label.count("\n") + 1 for label in labels)


def _wrap_label(text: str, width: int) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(printable, width, max_lines=3, placeholder="…")
