"""TensorFlow loads the library as it is imported, so the settings come first. Run these with `make test-tensorflow`."""

import os

import pytest

if "TPU_LIBRARY_PATH" not in os.environ:
    raise pytest.UsageError("TPU_LIBRARY_PATH must name libsimtpu.so: run `make test-tensorflow`")

for name in [name for name in os.environ if name.startswith("SIMTPU_") and name != "SIMTPU_LOG"]:
    del os.environ[name]
# Full precision lets values be compared tightly with the CPU's. test_process.py checks the default numerics.
# TensorFlow is a correct host, so no test may fail for the strict checker.
os.environ.update(SIMTPU_CHECK="strict")
os.environ.update(SIMTPU_NUMERICS="ieee", TPU_LOAD_LIBRARY="1", TPU_SKIP_MDS_QUERY="1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
