"""What ungrain's other layers need beyond this package's public names. It may change in any release."""

from ungrain.runtime.storage._availability import has_nvidia_fs

__all__ = ["has_nvidia_fs"]
