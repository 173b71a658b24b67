"""Writes what the rows found as Markdown, and puts that into the manual."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.results import ONNX_RUNTIME, OPENVINO, Detail, Result, cell, duration, number, table

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
START, END = "<!-- The benchmark writes what follows. -->", "<!-- The benchmark has written up to here. -->"
RUNTIMES = [ONNX_RUNTIME, OPENVINO]
Found = Mapping[str, Sequence[Result | Detail]]


def _line(row: str, result: Result) -> list[str]:
    by_peer = result.absent | {lead.peer: cell(lead) for lead in result.leads}
    others = [f"{peer} {text}" for peer, text in by_peer.items() if peer not in RUNTIMES]
    target = next((lead.target for lead in result.leads if lead.target != 1), 1)
    return [
        f"`{row}`",
        result.work,
        "" if result.seconds is None else duration(result.seconds),
        *(by_peer.get(peer, "") for peer in RUNTIMES),
        ", ".join(others),
        number(target).rstrip("0").rstrip(".") if target < 10 else number(target),
        "" if result.share is None else f"{result.share:.0%}",
    ]


def _section(name: str, details: Sequence[Detail]) -> str:
    first, *others = details
    lines = [first.markdown, *(line for each in others for line in each.markdown.splitlines()[2:])]
    return f"### `{name}`\n\n{first.title}:\n\n" + "\n".join(lines)


def markdown(found: Found) -> str:
    head = ["Row", "Work", "Serrate", *RUNTIMES, "Other peer", "Target", "Share of the limit"]
    findings = [(row, finding) for row, findings in found.items() for finding in findings]
    lines = [_line(row, finding) for row, finding in findings if isinstance(finding, Result)]
    sections: dict[tuple[str, str], list[Detail]] = {}
    for row, each in findings:
        if isinstance(each, Detail):
            sections.setdefault((each.section or row, each.title), []).append(each)
    details = [_section(name, members) for (name, _), members in sections.items()]
    return "\n\n".join([table(head, lines, words=2)] * bool(lines) + details)


def publish(conditions: str, found: Found) -> None:
    from benchmarks.plot import draw

    picture = PAGE.with_suffix(".svg")
    draw([each for findings in found.values() for each in findings if isinstance(each, Result)], picture)
    text = PAGE.read_text()
    parts = [START, conditions, f"![Each peer's time over Serrate's]({picture.name})", markdown(found), END]
    PAGE.write_text(text[: text.index(START)] + "\n\n".join(parts) + text[text.index(END) + len(END) :])
