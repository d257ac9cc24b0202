"""The report's plots, as inline SVG. They contain no user text, so they are not HTML-escaped."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from factmill.core.metadata import EpochMetrics
from factmill.evaluation.precision_recall import PrecisionRecallCurve

_EXTRACTOR_COLORS = {"joined": "#1f5fd6", "docds": "#0e9384", "diejob": "#d9730d"}
_EXTRACTOR_NAMES = {"joined": "Joined", "docds": "DocDS", "diejob": "DIEJOB"}
_GRAY = "#7b8494"
_MAX_CURVE_POINTS = 400
_MAX_EPOCH_TICKS = 10
_RC_PARAMS: dict[Any, Any] = {
    **{"svg.fonttype": "none", "font.size": 10, "legend.frameon": False, "lines.linewidth": 2},
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.alpha": 0.25},
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "grid.color"], _GRAY),
    **dict.fromkeys(["xtick.color", "ytick.color"], _GRAY),
}


@contextmanager
def _create_axes(
    svg_buffer: io.StringIO, x_label: str, y_label: str, is_unit_square: bool = True
) -> Iterator[Any]:
    """Yield the axes of a new figure, and save the figure to `svg_buffer` on exit."""
    with matplotlib.rc_context(_RC_PARAMS):
        figure = Figure((4.2, 3.3), layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel=x_label, ylabel=y_label)
        if is_unit_square:
            axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
        yield axes
        metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(svg_buffer, format="svg", transparent=True, metadata=metadata)


def _strip_xml_prolog(svg_buffer: io.StringIO) -> str:
    return "<svg" + svg_buffer.getvalue().partition("<svg")[2]


def plot_precision_recall(
    curves: Mapping[str, PrecisionRecallCurve], thresholds: Mapping[str, float]
) -> str:
    svg_buffer = io.StringIO()
    with _create_axes(svg_buffer, "Recall", "Precision") as axes:
        for extractor, curve in curves.items():
            color = _EXTRACTOR_COLORS[extractor]
            positions = np.linspace(0, len(curve.thresholds) - 1, _MAX_CURVE_POINTS)
            point_indices = np.unique(positions.astype(int))
            label = f"{_EXTRACTOR_NAMES[extractor]}, AUC {curve.compute_auc():.2f}"
            label += f", n = {curve.predicted_counts[-1]:,.0f}"
            recall, precision = curve.recall[point_indices], curve.precision[point_indices]
            axes.plot([0, *recall], [precision[0], *precision], color=color, label=label)
            operating_point = curve.compute_metrics(thresholds[extractor])
            axes.plot(operating_point["R"], operating_point["P"], "o", color=color)
        axes.legend(loc="lower left")
    return _strip_xml_prolog(svg_buffer)


def plot_calibration(curves: Mapping[str, PrecisionRecallCurve]) -> str:
    svg_buffer = io.StringIO()
    with _create_axes(svg_buffer, "Confidence", "Fraction correct") as axes:
        axes.plot([0, 1], [0, 1], color=_GRAY, linewidth=1, linestyle="--")
        for extractor, curve in curves.items():
            color = _EXTRACTOR_COLORS[extractor]
            bin_counts, confidences, precision = curve.compute_reliability_bins()
            label = f"{_EXTRACTOR_NAMES[extractor]}, error {curve.compute_calibration_error():.3f}"
            label += f", n = {bin_counts.sum():,.0f}"
            axes.plot(confidences, precision, color=color, label=label, linewidth=1.2)
            marker_sizes = 10 + 110 * np.sqrt(bin_counts / max(bin_counts.sum(), 1))
            axes.scatter(confidences, precision, marker_sizes, color)
        axes.legend(loc="best")
    return _strip_xml_prolog(svg_buffer)


def plot_training(epochs: Sequence[EpochMetrics]) -> str:
    epoch_numbers = range(1, len(epochs) + 1)
    auc_values = [epoch.auc for epoch in epochs]
    losses = [epoch.loss for epoch in epochs]
    svg_buffer = io.StringIO()
    with _create_axes(svg_buffer, "Epoch", "AUC on held-out heads", is_unit_square=False) as axes:
        auc_color = _EXTRACTOR_COLORS["docds"]
        lines = axes.plot(epoch_numbers, auc_values, "o-", color=auc_color, label="AUC")
        loss_axes = axes.twinx()
        lines += loss_axes.plot(epoch_numbers, losses, ".--", color=_GRAY, label="Training loss")
        loss_axes.set(ylabel="Training loss", ylim=0)
        loss_axes.grid(False)
        axes.set_xticks(epoch_numbers[:: math.ceil(len(epochs) / _MAX_EPOCH_TICKS)])
        axes.legend(handles=lines, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return _strip_xml_prolog(svg_buffer)
