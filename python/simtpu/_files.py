"""The native files that the package carries."""

import pathlib
import sys

NATIVE = pathlib.Path(__file__).resolve().with_name("native")
COMMAND = NATIVE / "simtpu"


def library_path() -> str:
    """The absolute path of the simulator's library, as `TPU_LIBRARY_PATH` and `dlopen` want it."""
    return str(NATIVE / ("libsimtpu.dylib" if sys.platform == "darwin" else "libsimtpu.so"))
