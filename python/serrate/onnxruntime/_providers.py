"""Execution providers, as Serrate's devices."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from serrate import _core

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]] | None


def get_all_providers() -> list[str]:
    """Return the providers that Serrate has, on any machine.

    >>> sr.onnxruntime.get_all_providers()
    ['CUDAExecutionProvider', 'CPUExecutionProvider']
    """
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    """Return the providers that can be used here, the fastest first.

    >>> sr.onnxruntime.get_available_providers()[-1]
    'CPUExecutionProvider'
    """
    return [CUDA, CPU] if get_device() == "GPU" else [CPU]


def get_device() -> str:
    """Return "GPU" if one can be used here, and else "CPU".

    >>> sr.onnxruntime.get_device() in ("CPU", "GPU")
    True
    """
    return "GPU" if len(_core.devices()) > 1 else "CPU"


def _with_options(providers: Providers, options: ProviderOptions) -> list[tuple[str, Mapping[Any, Any]]]:
    listed: list[Any] = [providers] if isinstance(providers, str) else list(providers or ())
    if options is not None and providers is not None:
        if len(options) != len(listed):
            raise ValueError(f"expected provider_options for each of {len(listed)} providers, got {len(options)}")
        listed = list(zip(listed, options, strict=True))
    pairs: list[tuple[str, Mapping[Any, Any]]] = []
    for provider in listed:
        match provider:
            case str(name):
                pairs.append((name, {}))
            case (str(name), Mapping() as own):
                pairs.append((name, own))
            case _:
                raise ValueError(f"expected a provider's name, or that and a dict of its options, got {provider!r}")
    return pairs


def wanted_gpu(providers: Providers, options: ProviderOptions) -> dict[str, str] | None:
    """The options of the CUDA provider, if it is the first in the list that Serrate has. Warns of those before it."""
    for name, own in _with_options(providers, options):
        if name == CPU:
            break
        if name == CUDA:
            return {"device_id": "0"} | {str(key): str(value) for key, value in own.items()}
        warnings.warn(f"Serrate has no provider {name!r}, so it takes the next: it has {CUDA} and {CPU}", stacklevel=4)
    return None
