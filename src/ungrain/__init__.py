"""A video denoiser that measures the noise itself, on any GPU or none."""

from importlib import import_module
from typing import TYPE_CHECKING

from ungrain._errors import OptionError, UngrainError, UngrainWarning

__version__ = "0.4.0"
__all__ = ["Denoiser", "OptionError", "UngrainError", "UngrainWarning", "denoise", "denoise_file"]

if TYPE_CHECKING:
    from ungrain._library.denoiser import Denoiser, denoise
    from ungrain.jobs.api import denoise_file
else:
    # Loaded on first use, so that the command starts without NumPy.
    _HOMES = {"Denoiser": "._library.denoiser", "denoise": "._library.denoiser", "denoise_file": ".jobs.api"}

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
