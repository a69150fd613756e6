"""The `lanefold` command."""

import signal
import sys

from lanefold import _native


def main() -> int:
    """Runs the command line and returns its exit status."""
    # Python's own handler would leave Ctrl-C pending until the native code returns.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(["lanefold", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
