"""A TPU in a shared library. Importing this package changes nothing: call `enable` to use the simulator."""

from simtpu._enable import enable
from simtpu._files import library_path

__all__ = ["enable", "library_path"]
