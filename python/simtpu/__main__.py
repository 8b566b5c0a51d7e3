"""The `simtpu` command: hands the process over to the native one."""

import os
import signal
import sys

from simtpu._files import COMMAND


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] == ["doctor"]:
        # The environment that holds this package may not be the first on PATH. A later --python overrides this one.
        arguments[1:1] = ["--python", sys.executable]
    # Python ignores these, and the user's command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(COMMAND, [str(COMMAND), *arguments])


if __name__ == "__main__":
    main()
