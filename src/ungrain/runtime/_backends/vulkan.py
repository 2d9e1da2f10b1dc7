"""Asks Vulkan itself for what wgpu does not pass on. Structures are laid out as in vulkan_core.h on 64-bit hosts."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ungrain.runtime._backends.driver import load_first

_VERSION_1_1 = (1 << 22) | (1 << 12)
_GRAPHICS, _COMPUTE, _DEVICE_LOCAL = 1, 2, 1


class _Type(NamedTuple):
    tag: int  # its VkStructureType, if it has one
    size: int


_APPLICATION = _Type(0, 48)
_INSTANCE = _Type(1, 64)
_PROPERTIES = _Type(1000059001, 840)
_PCI_BUS = _Type(1000212000, 32)
_DOT_PRODUCT = _Type(1000280001, 136)
_SUBGROUP = _Type(1000094000, 32)
_SUBGROUP_RANGE = _Type(1000225000, 32)
_GROUP = _Type(1000070000, 288)
_MEMORY = _Type(0, 520)
_EXTENSION = _Type(0, 260)
_QUEUE_FAMILY = _Type(0, 24)
_HANDLE = _Type(0, 8)


class Report(NamedTuple):
    model: tuple[int, int]  # vendor and device
    name: str
    pci_address: str | None
    subgroup_sizes: tuple[int, int]  # the least and the most
    capabilities: dict[str, Any]


def reports() -> list[Report]:
    """One for each physical device, or none if Vulkan 1.1 cannot be had."""
    vulkan = load_first(["vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1"])
    if vulkan is None or not hasattr(vulkan, "vkGetPhysicalDeviceProperties2") or struct.calcsize("P") != 8:
        return []
    application, description, instance = _new(_APPLICATION), _new(_INSTANCE), ctypes.c_void_p()
    struct.pack_into("I", application, 44, _VERSION_1_1)
    struct.pack_into("P", description, 24, ctypes.addressof(application))
    if vulkan.vkCreateInstance(description, None, ctypes.byref(instance)):
        return []
    try:
        groups = _listed(_GROUP, vulkan.vkEnumeratePhysicalDeviceGroups, instance)
        members = [struct.unpack_from(f"{struct.unpack_from('I', each, 16)[0]}P", each, 24) for each in groups]
        linked = {device for group in members if len(group) > 1 for device in group}
        devices = [
            struct.unpack("P", each)[0] for each in _listed(_HANDLE, vulkan.vkEnumeratePhysicalDevices, instance)
        ]
        return [_report(vulkan, ctypes.c_void_p(device), device in linked) for device in devices]
    finally:
        vulkan.vkDestroyInstance(instance, None)


def _report(vulkan: ctypes.CDLL, device: ctypes.c_void_p, linked: bool) -> Report:
    extensions = {
        _text(each) for each in _listed(_EXTENSION, vulkan.vkEnumerateDeviceExtensionProperties, device, None)
    }
    properties, bus, dot_product, memory = map(_new, (_PROPERTIES, _PCI_BUS, _DOT_PRODUCT, _MEMORY))
    subgroup, subgroup_range = _new(_SUBGROUP), _new(_SUBGROUP_RANGE)
    last = properties
    for extension, part in (
        (None, subgroup),
        ("VK_EXT_subgroup_size_control", subgroup_range),
        ("VK_EXT_pci_bus_info", bus),
        ("VK_KHR_shader_integer_dot_product", dot_product),
    ):
        if extension is None or extension in extensions:
            struct.pack_into("P", last, 8, ctypes.addressof(part))
            last = part
    vulkan.vkGetPhysicalDeviceProperties2(device, properties)
    vulkan.vkGetPhysicalDeviceMemoryProperties(device, memory)
    heaps = list(struct.iter_unpack("QI4x", memory.raw[264:]))[: struct.unpack_from("I", memory, 260)[0]]
    families = _listed(_QUEUE_FAMILY, vulkan.vkGetPhysicalDeviceQueueFamilyProperties, device)
    capabilities = {
        "tensor_cores": not extensions.isdisjoint({"VK_KHR_cooperative_matrix", "VK_NV_cooperative_matrix"}),
        "ray_tracing": not extensions.isdisjoint({"VK_KHR_ray_tracing_pipeline", "VK_KHR_ray_query"}),
        "mesh_shaders": not extensions.isdisjoint({"VK_EXT_mesh_shader", "VK_NV_mesh_shader"}),
        "variable_rate_shading": "VK_KHR_fragment_shading_rate" in extensions,
        "async_compute": any(
            struct.unpack_from("I", each)[0] & (_GRAPHICS | _COMPUTE) == _COMPUTE for each in families
        ),
        "peer_to_peer": linked,
        "packed_dot_product": bool(struct.unpack_from("I", dot_product, 28)[0]),  # four unsigned bytes, accelerated
        "total_memory": max((size for size, flags in heaps if flags & _DEVICE_LOCAL), default=None),
    }
    address = "{:04x}:{:02x}:{:02x}.{:x}".format(*struct.unpack_from("4I", bus, 16))
    known_address = address if "VK_EXT_pci_bus_info" in extensions else None
    (usual,), (least, most) = struct.unpack_from("I", subgroup, 16), struct.unpack_from("II", subgroup_range, 16)
    model, name = struct.unpack_from("II", properties, 24), _text(properties.raw[36:])
    return Report(model, name, known_address, (least or usual, most or usual), capabilities)


def _new(kind: _Type, count: int = 1) -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(struct.pack("I", kind.tag).ljust(kind.size, b"\0") * count, kind.size * count)


def _listed(kind: _Type, call: Callable[..., object], *arguments: object) -> list[bytes]:
    count = ctypes.c_uint32()
    call(*arguments, ctypes.byref(count), None)
    items = _new(kind, count.value)
    call(*arguments, ctypes.byref(count), items)
    return [items.raw[at * kind.size : (at + 1) * kind.size] for at in range(count.value)]


def _text(raw: bytes) -> str:
    return " ".join(raw.partition(b"\0")[0].decode(errors="replace").split())
