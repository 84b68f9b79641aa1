"""PyTorch, CuPy and other libraries of the array API standard."""

from .libraries import Device, UnsupportedDeviceError, get_array_device, is_device_array
from .user_functions import call_elementwise

__all__ = [
    "Device",
    "UnsupportedDeviceError",
    "call_elementwise",
    "get_array_device",
    "is_device_array",
]
