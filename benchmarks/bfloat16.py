"""`precision="bfloat16"` against OpenVINO's: the speed of each, and how far each is from float32."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from benchmarks import convolution, encoder
from benchmarks.hardware import has_bfloat16, multiply_adds
from benchmarks.measuring import in_fresh_process
from benchmarks.networks import cached_export
from benchmarks.peers import runtimes
from benchmarks.race import SERRATE, Contestant, Job, race
from benchmarks.results import OPENVINO, Detail, Findings, Row, Settings, table

LEAST_COSINE = 0.999
Arrays = Sequence[np.ndarray]


def _results(prepare: Callable[[], Job]) -> Arrays:
    return [np.array(part, np.float64) for part in prepare()()]


def _least_cosine(results: Arrays, references: Arrays) -> float:
    pairs = zip(results, references, strict=True)
    return min(float(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b))) for a, b in pairs)


def _error(results: Arrays, references: Arrays) -> float:
    """The root mean square of the differences, as a share of that of the references."""
    a, b = (np.concatenate([part.ravel() for part in parts]) for parts in (results, references))
    return float(np.linalg.norm(a - b) / np.linalg.norm(b))


def _check_near(result: np.ndarray, reference: np.ndarray) -> None:
    error = _error([result], [reference])
    assert error < 0.1, f"a result is off by {error:.0%}"


def _findings(
    work: str,
    contestants: list[Contestant],
    in_float32: Callable[[], Job],
    target: float,
    settings: Settings,
    least_cosine: float | None = None,
) -> Findings:
    """Serrate is the last contestant. Without a `least_cosine`, it must be no further from float32 than OpenVINO."""
    limit = multiply_adds(settings.threads, "bfloat16")
    yield race(f"{work}, in bfloat16", contestants + limit, settings, {OPENVINO: target}, _check_near)
    references = in_fresh_process(_results, in_float32)
    found = {each.team: in_fresh_process(_results, each.prepare) for each in (contestants[-1], contestants[0])}
    errors = {team: _error(results, references) for team, results in found.items()}
    cosines = {team: _least_cosine(results, references) for team, results in found.items()}
    if least_cosine is None:
        aim, is_met = "No larger an error", errors[SERRATE] <= errors[OPENVINO]
    else:
        aim, is_met = f"A cosine of {least_cosine}", cosines[SERRATE] >= least_cosine
    head = ["Work", "Serrate's error", "OpenVINO's error", "Serrate's least cosine", "Target"]
    line = [work, f"{errors[SERRATE]:.2%}", f"{errors[OPENVINO]:.2%}", f"{cosines[SERRATE]:.6f}"]
    cells = table(head, [[*line, f"{aim}: {'met' if is_met else '**missed**'}"]])
    yield Detail("The root mean square error against float32, and the least cosine of a sample", cells, "bfloat16")


def _minilm(settings: Settings) -> Findings:
    lengths = encoder.natural_lengths(256)
    path, threads, texts = encoder.model_path(), settings.threads, encoder.sentences(lengths)
    peers = encoder.peers_on_texts(path, texts, encoder.BUCKETS, threads, precision="bf16")
    ours = partial(encoder.in_serrate, path, threads, texts)
    contestants = [peer for peer in peers if peer.team == OPENVINO]
    contestants.append(Contestant(SERRATE, "map", partial(ours, "bfloat16"), encoder.operations(lengths)))
    yield from _findings("MiniLM, 256 sentences of natural lengths", contestants, ours, 1.5, settings, LEAST_COSINE)


def _network(work: str, name: str, shapes: Sequence[convolution.Shape], repeats: int, settings: Settings) -> Findings:
    cached_export(name)
    threads = settings.threads
    contestants = [
        Contestant(team, how, partial(convolution.in_peer, peer, name, threads, shapes), repeats=repeats)
        for team, how, peer in runtimes(len(shapes), threads, "bf16")
        if team == OPENVINO
    ]
    ours = partial(convolution.in_serrate, name, threads, shapes)
    contestants.append(
        Contestant(SERRATE, "run or map", partial(ours, "bfloat16"), convolution.operations(name, shapes), repeats)
    )
    yield from _findings(work, contestants, ours, 1.1, settings)


def _if_possible(row: Row, settings: Settings) -> Findings:
    return row(settings) if has_bfloat16() else [Detail("No figure", "This processor lacks bfloat16.")]


_ROWS: dict[str, Row] = {
    "bfloat16": _minilm,
    "bfloat16-dynunet": partial(_network, "DynUNet, 64³", "dynunet", convolution.VOLUMES[:1], 2),
    "bfloat16-segresnet": partial(
        _network, "SegResNet, three volumes of about 64³", "segresnet", convolution.VOLUMES, 2
    ),
    "bfloat16-resnet": partial(_network, "ResNet-50, one image of 224×224", "resnet", [(3, 224, 224)], 20),
}
ROWS: dict[str, Row] = {name: partial(_if_possible, row) for name, row in _ROWS.items()}
