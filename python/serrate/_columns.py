"""What a metadata column of lists, dicts or arrays reads as, once it is read in a loop."""

import copy
from typing import Any

import numpy as np


class Column(np.ndarray[Any, Any]):
    """All readings share the items of this array, so it hands out copies of them."""

    def __getitem__(self, key: Any) -> Any:
        return copy.deepcopy(np.asarray(self)[key])

    def item(self, *position: Any) -> Any:
        return copy.deepcopy(super().item(*position))

    def tolist(self) -> Any:
        return copy.deepcopy(super().tolist())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))
