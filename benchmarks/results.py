"""What a row finds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

ONNX_RUNTIME, OPENVINO, PYTORCH = "ONNX Runtime", "OpenVINO", "PyTorch"


@dataclass(frozen=True)
class Settings:
    threads: int
    rounds: int
    # Another build folder of Serrate, to race in place of the peers.
    against: Path | None = None


@dataclass(frozen=True)
class Lead:
    """A peer's time over Serrate's: the median of the rounds, and its quartiles."""

    peer: str
    ratio: float
    quartiles: tuple[float, float] | None = None
    target: float = 1

    @property
    def is_missed(self) -> bool:
        return self.ratio < self.target


@dataclass(frozen=True)
class Result:
    """One line of the table."""

    work: str
    seconds: float | None
    leads: list[Lead]
    # Serrate's rate as a share of the hardware's limit.
    share: float | None = None
    # The peers that could not do the work, and why.
    absent: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Detail:
    """A measurement that is no race, or the cells behind a line of the table."""

    title: str
    markdown: str
    # Rows that name the same section have tables with the same title and head, which are shown as one.
    section: str = ""


Findings = Iterable[Result | Detail]
Row = Callable[[Settings], Findings]


def table(head: Iterable[str], lines: Iterable[Iterable[str]], words: int = 1) -> str:
    """The first columns hold words, and the rest numbers."""
    titles = list(head)
    rule = "|" + "---|" * words + "--:|" * (len(titles) - words)
    head_line, *others = (f"| {' | '.join(cells)} |" for cells in [titles, *lines])
    return "\n".join([head_line, rule, *others])


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.1f}" if value >= 9.95 else f"{value:.2f}"


def cell(lead: Lead, brief: bool = False) -> str:
    """A missed target is in bold."""
    text = f"**{number(lead.ratio)}**" if lead.is_missed else number(lead.ratio)
    return text if brief or lead.quartiles is None else f"{text} ({'–'.join(map(number, lead.quartiles))})"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "µs")
    return f"{number(seconds * scale)} {unit}"
