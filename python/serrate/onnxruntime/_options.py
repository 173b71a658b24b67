"""The options of a session and of a run."""

import enum
from collections.abc import Sequence

from serrate import _core
from serrate.onnxruntime._errors import refusal


class GraphOptimizationLevel(enum.IntEnum):
    """It changes nothing, since Serrate always applies its own fusions."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """It changes nothing, since Serrate runs one node at a time."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """It changes nothing."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry with the key {key!r}")
    return entries[key]


class SessionOptions:
    """`intra_op_num_threads` is the model's `threads`. ONNX Runtime's settings for its memory and logs change nothing.

    >>> options = sr.onnxruntime.SessionOptions()
    >>> options.intra_op_num_threads = 1
    """

    # A misspelt option is an error, as in ONNX Runtime.
    __slots__ = (
        "_entries", "_lengths", "enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse", "enable_profiling",
        "execution_mode", "execution_order", "graph_optimization_level", "inter_op_num_threads", "intra_op_num_threads",
        "log_severity_level", "log_verbosity_level", "logid", "optimized_model_filepath", "profile_file_prefix",
        "use_deterministic_compute", "use_per_session_threads",
    )  # fmt: skip

    def __init__(self) -> None:
        self.intra_op_num_threads = self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.enable_cpu_mem_arena = self.enable_mem_pattern = self.enable_mem_reuse = True
        self.use_per_session_threads = True
        self.enable_profiling = self.use_deterministic_compute = False
        self.log_severity_level, self.log_verbosity_level = -1, 0
        self.logid = self.optimized_model_filepath = ""
        self.profile_file_prefix = "onnxruntime_profile_"
        self._entries: dict[str, str] = {}
        self._lengths: dict[str, int] = {}

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        """Set an entry. Those that only tune ONNX Runtime change nothing."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        """Return an entry that was set."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, length: int, /) -> None:
        """Fix the axes of the inputs that have this name."""
        if length < 0:
            raise ValueError(f"expected a length of at least 0 for {name!r}, got {length}")
        self._lengths[name] = length

    def add_free_dimension_override_by_denotation(self, denotation: str, length: int, /) -> None:
        """It is refused."""
        raise refusal("fixing an axis by its denotation", "use add_free_dimension_override_by_name")

    def add_initializer(self, name: str, value: object, /) -> None:
        """It is refused."""
        raise refusal("replacing a weight through the options", "give it as an input of each run, or change the file")

    def add_external_initializers(self, names: Sequence[str], values: Sequence[object], /) -> None:
        """It is refused."""
        raise refusal("replacing weights through the options", "save them beside the model, and load it by its path")

    def register_custom_ops_library(self, path: str, /) -> None:
        """It is refused."""
        raise refusal("libraries of custom operators", "export the model with standard ones")

    def has_providers(self) -> bool:
        """Return False, since providers are given to the session."""
        return False


class RunOptions:
    """Setting `terminate` from any thread ends the runs that were given these options.

    >>> sr.onnxruntime.RunOptions().terminate
    False
    """

    __slots__ = (
        "_entries",
        "_stop",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    def __init__(self) -> None:
        self.log_severity_level, self.log_verbosity_level, self.logid = -1, 0, ""
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}
        self._stop = _core.Stop()

    @property
    def terminate(self) -> bool:
        """While it is true, runs end after their present node and raise `Fail`."""
        return self._stop.is_requested()

    @terminate.setter
    def terminate(self, value: bool) -> None:
        if value:
            self._stop.request()
        elif self.terminate:
            self._stop = _core.Stop()

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        """Set an entry. It changes nothing."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        """Return an entry that was set."""
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object, /) -> None:
        """It is refused."""
        raise refusal("LoRA adapters", "give the adapter's weights as inputs")
