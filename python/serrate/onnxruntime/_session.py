"""`InferenceSession`. The work is that of `runtime::Session`, and this gives it ONNX Runtime's spellings."""

import operator
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from serrate import _core
from serrate.onnxruntime._errors import Fail, InvalidArgument, InvalidGraph, refusal
from serrate.onnxruntime._options import RunOptions, SessionOptions
from serrate.onnxruntime._providers import CPU, CUDA, ProviderOptions, Providers, wanted_gpu
from serrate.onnxruntime._values import IOBinding, OrtValue


@dataclass
class Defaults:
    """What `install` and `set_seed` choose for the sessions that libraries make."""

    unpad: bool = False
    precision: str = "float32"
    seed: int | None = None


defaults = Defaults()


@dataclass(frozen=True, eq=False)
class NodeArg:
    """An input or output: its `name`, a `type` such as "tensor(float)", and a `shape` of numbers, names and None."""

    name: str
    type: str
    lengths: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """A new list each time, since programs write their own lengths into it."""
        return list(self.lengths)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass
class ModelMetadata:
    """What the file says of itself. `custom_metadata_map` has its `metadata_props`."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """ONNX Runtime's session, computed by Serrate. Any number of threads may call it at once.

    The CUDA provider means `device="cuda"`. With `unpad=True`, a run reads `attention_mask`, computes only the real
    tokens of each row, and gives zeros for the others. `precision` and `seed` are those of `serrate.Model`.

    >>> from onnx.parser import parse_model
    >>> file = parse_model('<opset_import: ["" : 18]> g (float[batch, n] x) => (float[batch, n] y) {y = Softmax(x)}')
    >>> session = sr.onnxruntime.InferenceSession(file.SerializeToString(), providers=["CPUExecutionProvider"])
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        unpad: bool | None = None,
        precision: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"expected the path or the bytes of an ONNX file, got {type(path_or_bytes).__name__}")
        # Libraries read these two of ONNX Runtime's session.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._options = options = SessionOptions() if sess_options is None else sess_options
        if options.optimized_model_filepath:
            raise refusal("optimized_model_filepath", "leave it empty, since a model is optimised each time it loads")
        if options.enable_profiling:
            warnings.warn("Serrate writes no profile: `serrate bench` gives the time of each operator", stacklevel=2)
        # The options may be ONNX Runtime's own, where a program has changed only the import of the session.
        no_cpu = _config_entry(options, "session.disable_cpu_ep_fallback") == "1"
        self._falls_back = int(kwargs.get("enable_fallback", 1)) == 1 and not no_cpu
        self._load = partial(
            _core.Session,
            source=path_or_bytes,
            folder=_config_entry(options, "session.model_external_initializers_file_folder_path"),
            threads=options.intra_op_num_threads if options.intra_op_num_threads > 0 else None,
            precision=precision or defaults.precision,
            seed=defaults.seed if seed is None else operator.index(seed) % 2**64,
            # None unpads the calls that can be unpadded.
            unpad=(None if defaults.unpad else False) if unpad is None else bool(unpad),
            lengths=dict(getattr(options, "_lengths", {})),
        )
        self.set_providers(providers, provider_options)

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        """Load the model again, on the first of these that can be used. The CPU is always the last."""
        gpu = wanted_gpu(providers, provider_options)
        try:
            self._native = self._load(device="cpu" if gpu is None else f"cuda:{gpu['device_id']}")
        except (Fail, InvalidGraph) as error:
            if gpu is None or not self._falls_back:
                raise
            self._native, gpu = self._load(device="cpu"), None
            warnings.warn(f"{CUDA} cannot be used, so the model runs on the CPU: {error}", stacklevel=3)
        self._providers = {CPU: {}} if gpu is None else {CUDA: gpu, CPU: {}}
        described = self._native.describe()
        self._inputs, self._optional_inputs, self._outputs = (
            [NodeArg(name, kind, tuple(shape)) for name, kind, shape in described.pop(key)]
            for key in ("inputs", "optional_inputs", "outputs")
        )
        self._metadata = ModelMetadata(**described)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Return an array for each name, or with None for each output. A sequence is a list of arrays.

        >>> session.run(None, {"x": np.ones((1, 2), "f")})
        [array([[0.5, 0.5]], dtype=float32)]
        """
        feed = input_feed if type(input_feed) is dict else dict(input_feed)
        try:
            return self._native.run(output_names, feed, None if run_options is None else _stop_of(run_options))
        except InvalidArgument:
            if missing := [one.name for one in self._inputs if one.name not in feed]:
                raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(feed)}).") from None
            raise

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, which then calls `callback(results, user_data, error)`. `error` is a str."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, from values to values."""
        feed = {name: value._value for name, value in input_dict_ort_values.items()}
        return [OrtValue(result) for result in self.run(output_names, feed, run_options)]

    def io_binding(self) -> IOBinding:
        """Return an empty binding.

        >>> binding = session.io_binding()
        >>> binding.bind_cpu_input("x", np.ones((1, 2), "f"))
        >>> binding.bind_output("y")
        >>> session.run_with_iobinding(binding)
        >>> binding.copy_outputs_to_cpu()
        [array([[0.5, 0.5]], dtype=float32)]
        """
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Compute the bound outputs from the bound inputs."""
        if not iobinding._outputs:
            raise InvalidArgument.from_message("no output is bound")
        iobinding._store(self.run_with_ort_values(list(iobinding._outputs), iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        """Return the inputs that a run must give.

        >>> session.get_inputs()
        [NodeArg(name='x', type='tensor(float)', shape=['batch', 'n'])]
        """
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        """Return the outputs."""
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Return the inputs that have a default."""
        return list(self._optional_inputs)

    def get_modelmeta(self) -> ModelMetadata:
        """Return what the file says of itself."""
        return self._metadata

    def get_providers(self) -> list[str]:
        """Return the providers in use. The first is where the model runs."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Return the options of each."""
        return {name: dict(options) for name, options in self._providers.items()}

    def get_session_options(self) -> SessionOptions:
        """Return the options that it was made with."""
        return self._options

    def enable_fallback(self) -> None:
        """Let `set_providers` take the CPU where the GPU cannot be used."""
        self._falls_back = True

    def disable_fallback(self) -> None:
        """Have `set_providers` raise where the GPU cannot be used."""
        self._falls_back = False

    def end_profiling(self) -> str:
        """Return "", since no profile is written."""
        return ""


def _config_entry(options: SessionOptions, key: str) -> str | None:
    try:
        return options.get_session_config_entry(key)
    except RuntimeError:
        return None


def _stop_of(options: RunOptions) -> _core.Stop | None:
    """The flag of ONNX Runtime's own options can be read only before the run."""
    if not isinstance(options, RunOptions):
        theirs, options = options, RunOptions()
        options.terminate = theirs.terminate
    return options._stop
