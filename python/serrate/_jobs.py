"""`serrate run` as a call, and what it shares with `serrate.dask`."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from serrate._core import Window, run_job

AnyPath = str | os.PathLike[str]


@dataclass
class Summary:
    """How many results `run` saved, how many samples it skipped, and the message for each path that failed.

    >>> sr.Summary(saved=120)
    Summary(saved=120, skipped=0, failed={})
    """

    saved: int = 0
    skipped: int = 0
    failed: dict[str, str] = field(default_factory=dict)


def run(
    model: AnyPath,
    inputs: AnyPath | Iterable[AnyPath],
    out_dir: AnyPath,
    *,
    resume: bool = False,
    overwrite: bool = False,
    threads: int | None = None,
    **options: object,
) -> Summary:
    """Do what `serrate run MODEL INPUT... -o DIR` does: run the model on each file, and save the results.

    The options are the command's flags, such as `outputs=["mask"]`, `spacing=(1, 1, 2)` or `argmax=True`. Steps apply
    in the order written, or in that of a list such as `steps=["orient RAS", ("spacing", 1)]`. They override the
    pipeline that the model carries, if it has one. A bad sample is logged
    and listed in the summary, and the rest go on. A file in `out_dir` is replaced only if Serrate made it from the same
    sample and nobody has changed it since, unless `overwrite` is true.

    >>> sr.run("model.onnx", "scans", "labels", orient="RAS", argmax=True)  # doctest: +SKIP
    Summary(saved=120, skipped=0, failed={})
    """
    tally = Tally(logging.getLogger("serrate"))
    flags = plain_options(options, resume=resume, overwrite=overwrite, threads=threads)
    tally.count(*run_job(os.fsdecode(model), input_paths(inputs), os.fsdecode(out_dir), flags, tally))
    return tally.summary


def input_paths(inputs: AnyPath | Iterable[AnyPath]) -> list[str]:
    return [os.fsdecode(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]


def plain_options(options: dict[str, object], **more: object) -> dict[str, object]:
    """The options as plain values. A `Window` stands for several, of which any may still be given by name."""
    flags = {name: _plain(value) for name, value in (options | more).items()}
    window = flags.get("window")
    if not isinstance(window, Window):
        return flags
    names = ["overlap", "blend", "margin", "sigma_scale", "padding_mode", "padding_value"]
    settings = {name: getattr(window, name) for name in names} | {"mirror": window.mirror or "none"}
    return settings | flags | {"window": window.size}


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    plain = value.tolist() if hasattr(value, "tolist") else value
    # A seed may not fit an option's int64, and then goes as it would be typed.
    return str(plain) if isinstance(plain, int) and plain >= 2**63 else plain


class Tally:
    """Logs a job's messages, each warning once, and adds up its summary."""

    def __init__(self, logger: logging.Logger) -> None:
        self.summary = Summary()
        self._logger = logger
        self._warned: set[str] = set()

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._logger.warning("serrate: warning: %s", message)
        self._warned.add(message)

    def fail(self, path: str, message: str) -> None:
        self._logger.error("serrate: %s", message)
        self.summary.failed[path] = message

    def count(self, saved: int, skipped: int, ending: str) -> None:
        self.summary.saved += saved
        self.summary.skipped += skipped
        if ending:
            raise OSError(f"{ending}; resume=True continues from here")
