"""The look of the report's charts, which are sized for a journal's page."""

from typing import Any

INK, GREY, BLUE, AMBER = "#1c2733", "#8a94a0", "#1f5fa8", "#c77d0a"
TEAL, PLUM = "#1b8a7a", "#a0408f"
WIDTHS_INCH = (89 / 25.4, 183 / 25.4)  # one column, and two
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sominfer",
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "savefig.dpi": 300,
    "text.parse_math": False,
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#e8ebef",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    **dict.fromkeys(["xtick.major.size", "ytick.major.size"], 0),
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
}
