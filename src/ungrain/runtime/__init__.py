"""Devices, buffers and compiled kernels, with no knowledge of video."""

from ungrain.runtime._backend import Backend, Buffer, Event, Program

__all__ = ["Backend", "Buffer", "Event", "Program"]
