"""Draws each peer's time over Serrate's."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.results import ONNX_RUNTIME, OPENVINO, Result, number

OTHER = "Other peer"
# These colours stay apart for the colour-blind.
MARKS = {ONNX_RUNTIME: ("#0072b2", "o", -0.18), OPENVINO: ("#d55e00", "s", 0.0), OTHER: ("#009e73", "D", 0.18)}
# A larger lead is drawn at the edge, with its number.
WIDEST = 16


def draw(results: Sequence[Result], path: Path) -> None:
    figure = Figure(figsize=(9, 1 + 0.2 * len(results)), layout="constrained")
    axes = figure.subplots()
    for line, result in enumerate(results):
        for lead in result.leads:
            colour, marker, shift = MARKS.get(lead.peer, MARKS[OTHER])
            ratio, place = min(lead.ratio, WIDEST), line + shift
            axes.plot(ratio, place, color=colour, marker=marker, markersize=4.5)
            if lead.ratio > WIDEST:
                axes.text(ratio * 1.05, place, number(lead.ratio), va="center", fontsize=7)
            elif lead.quartiles is not None:
                axes.hlines(place, *lead.quartiles, color=colour, linewidth=1)
    for name, (colour, marker, _) in MARKS.items():
        axes.plot([], [], color=colour, marker=marker, markersize=4.5, label=name)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xscale="log", ylim=(len(results) - 0.4, -0.6), xlabel="The peer's time over Serrate's: right of 1, Serrate wins"
    )
    axes.set_xticks([0.5, 1, 2, 4, 8, WIDEST], ["½", "1", "2", "4", "8", f"{WIDEST}"])
    axes.set_xlim(right=WIDEST * 1.5)
    axes.set_yticks(range(len(results)), [result.work.replace("`", "") for result in results], fontsize=8)
    axes.minorticks_off()
    axes.grid(color="0.9")
    figure.legend(loc="outside upper right", ncols=len(MARKS), frameon=False)
    # The same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "serrate"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
