"""The config files of the command's tests, right and wrong."""

from pathlib import Path

from config_texts import EVERY_FLAG, ONE_JOB, WRONG

# The fuzzer takes an input's first byte to choose the format.
FORMATS = {".json": b"1", ".toml": b"2", ".yaml": b"3", ".yml": b"3"}


def write(folder: Path) -> None:
    for number, (name, text, *_) in enumerate([("job", EVERY_FLAG), *ONE_JOB.items(), *WRONG]):
        (folder / str(number)).write_bytes(FORMATS.get(Path(name).suffix.lower(), b"0") + text.encode())
