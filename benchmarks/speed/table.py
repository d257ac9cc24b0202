"""Formatting of the speed suite's Markdown table."""

from collections.abc import Sequence

from benchmarks.resource_usage import ResourceUsage

Comparison = tuple[str, float]
"""The name of a baseline or lower bound, and its seconds on the large input."""

HEADER = (
    "| Operation | Launcher | Small | Large | Growth | Memory | Fastest baseline | Speed-up "
    "| Lower bound | Ratio to lower bound |\n" + "| --- " * 10 + "|"
)


def print_row(
    label: str,
    launcher: str,
    usages: Sequence[ResourceUsage],
    baseline_time: Comparison | None = None,
    lower_bound: Comparison | None = None,
) -> None:
    """Print one row. `usages` has the small input's usage, if measured, then the large input's."""
    *small, large = usages
    cells = [
        label,
        launcher,
        _format_seconds(small[0].seconds) if small else "",
        _format_seconds(large.seconds),
    ]
    cells.append(_format_ratio(large.seconds / small[0].seconds) if small else "")
    # Memory is 0 if the process exited before the first sample.
    cells.append(f"{large.megabytes:,} MB" if large.megabytes else "")
    cells += (
        [
            f"{baseline_time[0]}, {_format_seconds(baseline_time[1])}",
            _format_ratio(baseline_time[1] / large.seconds),
        ]
        if baseline_time
        else [""] * 2
    )
    cells += (
        [
            f"{lower_bound[0]}, {_format_seconds(lower_bound[1])}",
            _format_ratio(large.seconds / lower_bound[1]),
        ]
        if lower_bound
        else [""] * 2
    )
    print(f"| {' | '.join(cells)} |", flush=True)


def _format_seconds(seconds: float) -> str:
    return f"{_format_ratio(seconds) if seconds >= 1 else f'{seconds:.2g}'} s"


def _format_ratio(ratio: float) -> str:
    return f"{ratio:,.{int(ratio < 10)}f}"
