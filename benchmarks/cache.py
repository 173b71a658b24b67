"""Where exported models and the rows' findings are kept."""

import os
from pathlib import Path

CACHE = Path(
    os.environ.get("SERRATE_CACHE") or Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "serrate")
)
