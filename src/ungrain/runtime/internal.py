"""What ungrain's other layers need beyond the runtime's public names. It may change in any release."""

from ungrain.runtime._backend import describe_bytes
from ungrain.runtime._cache import cache_folder
from ungrain.runtime._interop import cuda_backend_of
from ungrain.runtime._selectors import named_accelerators

__all__ = [
    "cache_folder",
    "cuda_backend_of",
    "describe_bytes",
    "named_accelerators",
]
