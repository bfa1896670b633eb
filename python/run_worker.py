"""
The program that the server runs for each instance of a Python model.

Any Python can parse this file, so that one that is too old gets to say so.
"""

import gc
import os
import sys

CONTROL = 4
OLDEST_PYTHON = (3, 9)
OLDEST_NUMPY = (1, 22)


def refuse(*sentences):
    # type: (*str) -> None
    """The server puts this text in the error of the load."""
    os.write(CONTROL, " ".join(sentences).encode("utf-8", "replace"))
    sys.exit(1)


def check_environment():
    # type: () -> None
    python = sys.executable
    elsewhere = "or set EXECUTION_ENV_PATH in the model's config.pbtxt."
    if sys.version_info[:2] < OLDEST_PYTHON:
        found = python + " is Python " + sys.version.split()[0]
        refuse(found, "and models need 3.9 or later. Put a newer python3 first on PATH,", elsewhere)
    remedy = "Run '" + python + " -m pip install --upgrade numpy',"
    try:
        import numpy
    except ImportError as error:
        refuse(python, "cannot import NumPy (" + str(error).strip() + ").", remedy, elsewhere)
    if tuple(int(part) for part in numpy.__version__.split(".")[:2]) < OLDEST_NUMPY:
        refuse(python, "has NumPy", numpy.__version__, "and models need 1.22 or later.", remedy, elsewhere)


def main():
    # type: () -> None
    gc.disable()  # Imports make no garbage worth looking for.
    check_environment()
    home = os.path.dirname(os.path.realpath(__file__))
    others = [path for path in sys.path if path != home]
    sys.path[:] = [home] + others  # noqa: RUF005
    from despina_worker.work_loop import run

    # From here on, nothing of ours may hide a module of the model's.
    sys.path[:] = others
    gc.freeze()
    gc.enable()
    run(home)


if __name__ == "__main__":
    main()
