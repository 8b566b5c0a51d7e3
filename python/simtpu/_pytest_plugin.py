"""`pytest --simtpu=v5e-8` runs a suite on the simulator. Without the option, the plugin does nothing."""

import pytest

from simtpu import enable, library_path


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--simtpu", metavar="SLICE", help="run on a simulated TPU slice, such as v5e-8 or v6e:2x2")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # A conftest.py may start the framework.
    enable_if_asked(early_config.known_args_namespace.simtpu)


def pytest_collection_finish(session: pytest.Session) -> None:
    # Many suites choose the CPU as they are imported. They must not pass there in the simulator's name.
    enable_if_asked(session.config.getoption("simtpu"))


def pytest_report_header(config: pytest.Config) -> list[str]:
    topology = config.getoption("simtpu")
    return [] if topology is None else [f"simtpu: {topology or 'the default slice'}, from {library_path()}"]


def enable_if_asked(topology: str | None) -> None:
    if topology is None:
        return
    try:
        enable(topology)
    except (ValueError, RuntimeError) as error:
        raise pytest.UsageError(f"--simtpu: {error}") from error
