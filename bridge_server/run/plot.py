"""Draw a run's learning curve, and the simulators' own statistics under it."""

import logging
import math
import textwrap
import warnings
from pathlib import Path

from bridge_server.plain_text import one_line
from bridge_server.web.curves import Curves

logger = logging.getLogger(__name__)

_COLOURS = {"training": "#2563eb", "evaluation": "#d97706"}
_STATS_IN_A_ROW = 3
_MOST_STATS = 24


def draw(curves: Curves, title: str, path: Path) -> None:
    """A picture that cannot be drawn costs a warning, and never the run's exit status."""
    if not curves.returns():
        return
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # It announces its font cache.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A statistic's name may be beyond the font.
            _draw(curves, title, path)
    except (ImportError, OSError, OverflowError, ValueError) as error:
        logger.warning("Cannot draw %s: %s.", path, getattr(error, "strerror", None) or error)


def _draw(curves: Curves, title: str, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    all_stats = curves.stats()
    stats = dict(list(all_stats.items())[:_MOST_STATS])
    columns = max(1, min(len(stats), _STATS_IN_A_ROW))
    heights = [4.0] + [2.0] * math.ceil(len(stats) / columns)
    figure = Figure(figsize=(8, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    main = figure.add_subplot(grid[0, :], xlabel="steps", ylabel=curves.measure)
    # Without parse_math, a dollar sign in a name would start a formula.
    main.set_title(one_line(title, 80), parse_math=False)
    for name, points in curves.returns().items():
        main.plot(*zip(*points, strict=True), ".-", markevery=[-1], c=_COLOURS[name], label=name)
    if len(main.lines) > 1:
        main.legend(frameon=False)
    for index, (name, points) in enumerate(stats.items()):
        axes = figure.add_subplot(grid[1 + index // columns, index % columns])
        heading = textwrap.fill(one_line(name, 84), 84 // columns)
        axes.set_title(heading, fontsize=10, parse_math=False)
        axes.plot(*zip(*points, strict=True), ".-", markevery=[-1], c="#0d9488")
    if more := len(all_stats) - len(stats):
        figure.supxlabel(f"Statistics that are only in metrics.jsonl: {more}", fontsize=10)
    for axes in figure.axes:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.savefig(path, dpi=120)
