"""Where exported models and the rows' findings are kept."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

CACHE = Path(
    os.environ.get("SERRATE_CACHE") or Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "serrate")
)


def made_once(folder: Path, fill: Callable[[Path], object]) -> Path:
    """The folder, which `fill` writes on first use. It appears whole or not at all."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (draft := Path(scratch) / "draft").mkdir()
            fill(draft)
            draft.rename(folder)
    return folder
