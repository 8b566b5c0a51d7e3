# `make test` and `make demo` need only Rust, a C and C++ compiler, make, and Python 3.11 to 3.13.
# To use what you already have, name it: make test-c LIBRARY=/path/libsimtpu.so TOOLS=/path/venv

PYTHON ?= python3
CARGO ?= cargo
LIBRARY ?= target/release/libsimtpu.so
TOOLS ?= .venv/tools
TENSORFLOW ?= .venv/tensorflow
JAX ?= .venv/jax
TORCH ?= .venv/torch
JAX_RELEASES ?= 0.5.0 0.6.2 0.8.3 0.10.2 0.12.2
C_BUILD ?= target/c_tests
# The size of `make soak`, and the seeds of `make fuzz-calls`.
OPERATIONS ?= 1000000
SEED ?= 1
ROUNDS ?= 5000
# How long `make fuzz` gives each reader. It takes SEED too.
FUZZ_SECONDS ?= 60
GENERATOR ?= $(CARGO) run --quiet --locked --manifest-path xtask/Cargo.toml --target-dir target/xtask --

# What a framework needs in its environment to take the library for its TPU, and to look for no other.
ON_SIMTPU = TPU_LIBRARY_PATH=$(abspath $(LIBRARY)) TPU_LOAD_LIBRARY=1 TPU_SKIP_MDS_QUERY=1
# bindgen takes libclang from a Python package, and the standard headers from the C compiler.
WITH_LIBCLANG = BINDGEN_EXTRA_CLANG_ARGS="-isystem $$($(CC) -print-file-name=include)" \
	LIBCLANG_PATH=$$($(TOOLS)/bin/python -c 'import clang; print(clang.__path__[0])')/native

# Packages are compiled as they are first imported. Without that cache, every import of a framework takes seconds more.
unexport PYTHONDONTWRITEBYTECODE

.DELETE_ON_ERROR:
.NOTPARALLEL:
.PHONY: build test lint header test-header check-targets test-rust test-interleavings test-c test-jax test-jax-releases test-tensorflow test-torch test-install wheel demo demo-tensorflow \
	bench bench-wide bench-interfaces bench-pod timings bench-executor c-programs soak fuzz fuzz-guided fuzz-calls clean FORCE

build: $(LIBRARY)

# Installing and the frameworks' tests each use one core, so each goes on beside a build.
side_by_side = printf '%s\n' '$(1)' '$(2)' | xargs -L 1 -P 2 $(MAKE) --no-print-directory
test:
	$(call side_by_side,$(LIBRARY),$(TOOLS)/pyvenv.cfg $(JAX)/pyvenv.cfg $(TENSORFLOW)/pyvenv.cfg)
	$(call side_by_side,lint test-header test-rust test-interleavings,test-c test-jax test-tensorflow test-install)

target/release/libsimtpu.so: FORCE
	$(CARGO) build --release --locked

# The lists pin every package, which also keeps the vendor's libtpu out. PyTorch pins its own.
PIP_FLAGS = --no-deps
.venv/torch/pyvenv.cfg: PIP_FLAGS =

.venv/%/pyvenv.cfg: requirements/%.txt
	$(PYTHON) -m venv --clear .venv/$*
	.venv/$*/bin/pip install --quiet --disable-pip-version-check --no-compile $(PIP_FLAGS) --requirement $<
	touch $@

lint: $(TOOLS)/pyvenv.cfg
	$(CARGO) fmt --all --check
	$(CARGO) fmt --manifest-path xtask/Cargo.toml --check
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- -D warnings
	$(TOOLS)/bin/ruff check
	$(TOOLS)/bin/ruff format --check
	$(TOOLS)/bin/mypy

# Rewrites include/simtpu.h and its Rust bindings after a change to src/executor.
header: $(TOOLS)/pyvenv.cfg
	$(WITH_LIBCLANG) $(GENERATOR) write

test-header: $(TOOLS)/pyvenv.cfg
	$(WITH_LIBCLANG) $(GENERATOR) check

# Needs the standard library of each target, from `rustup target add` or conda-forge's rust-std packages. Nothing is linked,
# so the C code of `ring` needs no cross compiler.
check-targets:
	TARGET_CC=true TARGET_AR=true $(CARGO) check --locked --lib --target aarch64-unknown-linux-gnu --target aarch64-apple-darwin

test-rust:
	$(CARGO) test --locked --workspace

# Streams, events, rendezvous and handle maps under a model checker.
test-interleavings:
	$(CARGO) test --locked --workspace --features shuttle --lib --test interleavings interleavings

c-programs: $(LIBRARY) $(TOOLS)/pyvenv.cfg
	$(TOOLS)/bin/cmake -S c_tests -B $(C_BUILD) -Dsimtpu_DIR=$(abspath cmake) -Dsimtpu_LIBRARY=$(abspath $(LIBRARY))
	$(TOOLS)/bin/cmake --build $(C_BUILD) --parallel 2

test-c: c-programs
	$(TOOLS)/bin/ctest --test-dir $(C_BUILD) --parallel 2 --timeout 300 --output-on-failure

test-jax: $(LIBRARY) $(JAX)/pyvenv.cfg
	$(ON_SIMTPU) $(JAX)/bin/python -m pytest --quiet tests/jax

# The oldest release, the newest, and some between. It needs Python 3.12 or 3.13.
test-jax-releases: $(LIBRARY) $(JAX_RELEASES:%=.venv/jax-%/pyvenv.cfg)
	set -e; for release in $(JAX_RELEASES); do echo "jax $$release"; \
		$(dir $(LIBRARY))simtpu run -- .venv/jax-$$release/bin/python -m pytest --quiet tests/releases; done

# Later releases of Orbax claim to work with JAX 0.5.0, and call functions that it lacks.
ORBAX = orbax-checkpoint
.venv/jax-0.5.0/pyvenv.cfg: ORBAX = orbax-checkpoint==0.11.5

.venv/jax-%/pyvenv.cfg:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check jax==$* jaxlib==$* absl-py $(ORBAX) pytest

test-tensorflow: $(LIBRARY) $(TENSORFLOW)/pyvenv.cfg
	$(ON_SIMTPU) $(TENSORFLOW)/bin/python -m pytest --quiet tests/tensorflow

test-torch: $(LIBRARY) $(TORCH)/pyvenv.cfg
	$(ON_SIMTPU) $(TORCH)/bin/python -m pytest --quiet tests/torch

wheel: $(TOOLS)/pyvenv.cfg
	rm -rf dist
	$(TOOLS)/bin/hatchling build --target wheel

test-install: wheel $(JAX)/pyvenv.cfg $(TENSORFLOW)/pyvenv.cfg
	PATH="$(abspath $(TOOLS))/bin:$$PATH" TENSORFLOW=$(abspath $(TENSORFLOW)) TPU_SKIP_MDS_QUERY=1 \
		$(abspath $(JAX))/bin/python -m pytest --quiet tests/install

demo: $(LIBRARY) $(JAX)/pyvenv.cfg
	$(ON_SIMTPU) JAX_PLATFORMS=tpu,cpu $(JAX)/bin/python examples/jax/transformer.py

demo-tensorflow: $(LIBRARY) $(TENSORFLOW)/pyvenv.cfg
	$(ON_SIMTPU) TF_CPP_MIN_LOG_LEVEL=2 $(TENSORFLOW)/bin/python examples/tensorflow/digits.py

bench: $(LIBRARY) $(JAX)/pyvenv.cfg
	$(ON_SIMTPU) $(JAX)/bin/python benches/compare.py --plot target/bench.svg
	$(ON_SIMTPU) JAX_PLATFORMS=tpu,cpu $(JAX)/bin/python benches/attention.py
	$(ON_SIMTPU) $(JAX)/bin/python benches/sanitizer.py
	$(ON_SIMTPU) $(JAX)/bin/python benches/sparse_cores.py

# Single features against XLA CPU, the worst first. Then programs that must not be quadratic, and the largest products.
bench-wide: $(LIBRARY) $(JAX)/pyvenv.cfg
	$(ON_SIMTPU) JAX_PLATFORMS=tpu,cpu $(JAX)/bin/python benches/wide.py
	$(ON_SIMTPU) JAX_PLATFORMS=tpu,cpu $(JAX)/bin/python benches/growth.py
	$(CARGO) bench --locked --package simtpu-ops --bench peak

# Single features through the Rust API and the C interface below it, through TensorFlow and through PyTorch/XLA.
bench-interfaces: $(LIBRARY) $(JAX)/pyvenv.cfg $(TENSORFLOW)/pyvenv.cfg $(TORCH)/pyvenv.cfg
	$(CARGO) build --locked --release --example time_program
	$(ON_SIMTPU) JAX_PLATFORMS=tpu,cpu $(JAX)/bin/python benches/wide.py --rust target/release/examples/time_program
	$(ON_SIMTPU) $(TENSORFLOW)/bin/python benches/frameworks.py tensorflow
	$(dir $(LIBRARY))simtpu run --topology v5e-1 -- $(TORCH)/bin/python benches/frameworks.py torch

bench-pod: $(LIBRARY) $(JAX)/pyvenv.cfg
	$(ON_SIMTPU) JAX_PLATFORMS=tpu,cpu $(JAX)/bin/python benches/pod.py

# Compares the estimates of time with published measurements.
timings: $(LIBRARY) $(JAX)/pyvenv.cfg
	$(ON_SIMTPU) JAX_PLATFORMS=tpu,cpu $(JAX)/bin/python benches/timings.py

bench-executor: c-programs
	$(C_BUILD)/bench_executor

soak: c-programs
	$(C_BUILD)/soak $(OPERATIONS)

fuzz:
	FUZZ_SEED=$(SEED) FUZZ_SECONDS=$(FUZZ_SECONDS) \
		$(CARGO) test --locked --workspace --no-fail-fast --test readers --test cli fuzz_ -- --show-output

# The same readers under libFuzzer. Naming the target keeps the instrumentation out of build scripts.
COVERAGE = --cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
	-Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
	-Cllvm-args=-sanitizer-coverage-trace-compares
GUIDED = $(CARGO) run --locked --package simtpu-fuzz --example guided
fuzz-guided:
	$(GUIDED) -- target/guided/corpus
	RUSTFLAGS="$(COVERAGE)" $(GUIDED) --target host-tuple --target-dir target/guided -- target/guided/corpus \
		-seed=$(SEED) -max_total_time=$(FUZZ_SECONDS) -timeout=60 -artifact_prefix=target/guided/

fuzz-calls: c-programs
	$(C_BUILD)/fuzz $(SEED) $(ROUNDS)

clean:
	rm -rf target .venv dist
