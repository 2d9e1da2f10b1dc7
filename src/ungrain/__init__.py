"""A video denoiser that measures the noise itself, on any GPU or none."""

from ungrain._errors import OptionError, UngrainError, UngrainWarning

__version__ = "0.1.0"
__all__ = ["OptionError", "UngrainError", "UngrainWarning"]
