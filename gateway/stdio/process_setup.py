"""Isolating the protocol's streams from other code, and imports from the working directory."""

import os
import sys
from pathlib import Path

_INSTALLED_IN = Path(__file__).resolve().parents[2]


def claim_standard_streams() -> tuple[int, int]:
    """Move stdin and stdout to descriptors of their own, which no child process inherits.

    From then on 0 is empty and 1 is stderr, so no tool, C library or child can read a request
    or write among the responses.
    """
    null = os.open(os.devnull, os.O_RDWR)
    while null <= 2:  # that stream was closed, and its number must not go to a copy
        os.set_inheritable(null, True)
        null = os.open(os.devnull, os.O_RDWR)
    claimed = os.dup(0), os.dup(1)
    os.dup2(null, 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    def release_in_child() -> None:
        for descriptor in claimed:
            os.dup2(null, descriptor, inheritable=False)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=release_in_child)
    return claimed


def remove_working_directory_from_path() -> None:
    """Remove the working directory from the import path, unless it was named explicitly.

    Both `python -m` and an empty part of PYTHONPATH add it implicitly.
    """
    named = map(Path, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    trusted = {_INSTALLED_IN, *(path.resolve() for path in named if path.is_absolute())}
    try:
        here = Path.cwd().resolve()
    except OSError:  # it has been deleted
        return
    if here not in trusted:
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
