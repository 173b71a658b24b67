"""The config files of the command's tests, right and wrong."""

from pathlib import Path

from config_texts import EVERY_FLAG, ONE_JOB, WRONG


def write(folder: Path) -> None:
    for number, text in enumerate([EVERY_FLAG, *ONE_JOB.values(), *WRONG]):
        (folder / str(number)).write_bytes(text.encode())
