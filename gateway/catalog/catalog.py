"""The settings and the services that are in force."""

import asyncio

from sqlalchemy import MetaData

from gateway import background
from gateway.backends.python.backend import PythonBackend
from gateway.backends.python.loader import python_services
from gateway.backends.runs.loader import run_service
from gateway.config.load import setting_error
from gateway.config.models import Settings
from gateway.core.backend import Backend
from gateway.errors import did_you_mean
from gateway.storage import Database
from gateway.storage.lease import Lease
from gateway.storage.mailbox import Mailbox
from gateway.storage.migrate import create_missing_tables


class Catalog:
    """Building one checks the whole TOML file, and connects to nothing."""

    def __init__(self, settings: Settings, database: Database, lease: Lease | None = None) -> None:
        self.mailbox = Mailbox(database)
        self.settings = settings
        self.backends: dict[str, Backend] = {}
        self._database = database
        self._lease = lease or Lease(database)
        self._retiring: dict[Backend, asyncio.Task[None]] = {}
        self.backends = self._build(settings)
        self.runs = run_service(settings, database)  # apart, since it is no MCP category

    async def reload(self, settings: Settings) -> None:
        """All or nothing. Calls under way finish on the services that they began on."""
        backends, runs = self._build(settings), run_service(settings, self._database)
        await create_missing_tables(self._database.engine, _declared_tables(backends))
        replaced = [old for name, old in self.backends.items() if backends.get(name) is not old]
        self.settings, self.backends, self.runs = settings, backends, runs
        for backend in replaced:
            self._retiring[backend] = background.spawn(self._retire(backend), "retirement")

    @property
    def grantable(self) -> dict[str, Backend]:
        """All that a pattern can name: the categories, and the runnable agents."""
        return {**self.backends, self.runs.name: self.runs}

    def declared_tables(self) -> list[MetaData]:
        return _declared_tables(self.backends)

    async def names(self) -> set[tuple[str, str]]:
        """Each category with each of its known tools, and with the empty name."""
        return {
            (name, tool)
            for name, backend in self.grantable.items()
            for tool in ("", *(await backend.known_tools() or ()))
        }

    async def close(self) -> None:
        await background.stop(*self._retiring.values())
        backends = [*self.backends.values(), *self._retiring]
        await asyncio.gather(*(backend.close() for backend in backends))
        await self.mailbox.close()
        await self._lease.close()

    def _build(self, settings: Settings) -> dict[str, Backend]:
        built = python_services(settings, self._database)
        backends = {name: self._kept_or(backend, settings) for name, backend in built.items()}
        for name, section in settings.upstreams.items():
            if section.enabled and name in backends:
                problem = f"a category has this name. Rename it, or disable [categories.{name}]."
                raise setting_error(settings.file, ("upstreams", name), problem)
            if section.enabled:
                backends[name] = self._upstream(name, settings)
        default = settings.default_category
        if "default_category" in settings.model_fields_set and default not in backends:
            problem = f"there is no enabled category {default!r}."
            hint = did_you_mean(default, backends)
            raise setting_error(settings.file, ("default_category",), problem + hint)
        return dict(sorted(backends.items()))

    def _kept_or(self, new: PythonBackend, settings: Settings) -> Backend:
        """A category that has not changed keeps its resource."""
        running = self.backends.get(new.name)
        if not isinstance(running, PythonBackend) or running.built_from != new.built_from:
            return new
        is_same_log = settings.log.retention_days == self.settings.log.retention_days
        return running if is_same_log else new

    def _upstream(self, name: str, settings: Settings) -> Backend:
        # Imported late: a gateway with no upstream starts sooner.
        from gateway.backends.mcp.backend import McpBackend

        section, running = settings.upstreams[name], self.backends.get(name)
        timeout = section.timeout or settings.limits.call_seconds
        if isinstance(running, McpBackend) and running.built_from == (section, timeout):
            return running
        folder = settings.file.parent
        shared = self._database, self.mailbox, self._lease
        return McpBackend(name, section, timeout, folder, *shared)

    async def _retire(self, backend: Backend) -> None:
        await backend.retire()
        await backend.close()
        del self._retiring[backend]


def _declared_tables(backends: dict[str, Backend]) -> list[MetaData]:
    return [
        backend.tables
        for backend in backends.values()
        if isinstance(backend, PythonBackend) and backend.tables is not None
    ]
