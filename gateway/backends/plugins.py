"""Load plugins by entry point, module name or file path."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType

from gateway.errors import OperatorError


@cache
def installed(group: str) -> dict[str, EntryPoint]:
    return {point.name: point for point in sorted(entry_points(group=group), key=lambda p: p.name)}


def load_plugin(
    group: str, name: str, *, module: str | None, path: str | None, folder: Path
) -> object:
    """Return the module, or its `:attribute`. A relative `path` is resolved against `folder`."""
    if module and path:
        raise OperatorError("give either module or path, not both.")
    if path:
        file = (folder / Path(path).expanduser()).resolve()
        with _load_errors(str(file)):
            return _import_file(file / "__init__.py" if file.is_dir() else file)
    if module:
        module_name, _, attribute = module.partition(":")
        with _load_errors(module):
            loaded = importlib.import_module(module_name)
            return getattr(loaded, attribute) if attribute else loaded
    point = installed(group)[name]
    with _load_errors(point.value):
        return point.load()


def _import_file(file: Path) -> ModuleType:
    if not file.is_file():
        raise OperatorError(f"there is no file {file}.")
    name = f"gateway_plugin_{hashlib.sha256(bytes(file)).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise OperatorError(f"{file} is not a Python file.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


@contextmanager
def _load_errors(source: str) -> Iterator[None]:
    try:
        yield
    except OperatorError:
        raise
    except (Exception, SystemExit) as error:  # noqa: BLE001 - a plug-in can raise anything
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        location = (
            f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        )
        problem = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise OperatorError(f"{source} could not be loaded: {problem}{location}.") from None
