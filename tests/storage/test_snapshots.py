"""The stored database of every version is upgraded without loss."""

import hashlib

import pytest

from gateway.storage.migrate import MIGRATIONS
from gateway.version import __version__
from tests.support import snapshots
from tests.support.releases import RELEASES

VERSIONS = {__version__, *(file.stem.rpartition("-")[0] for file in snapshots.FOLDER.iterdir())}


@pytest.mark.parametrize("version", sorted(VERSIONS))
def test_it_is_upgraded_and_still_serves(new_gateway, dialect, version):
    gateway = new_gateway(snapshots.KEEP_ALL, dialect=dialect, start=False)
    credentials = snapshots.load(snapshots.FOLDER / f"{version}-{dialect}.sql", gateway)
    snapshots.assert_upgrades_whole(gateway, credentials)


@pytest.mark.parametrize("version", RELEASES)
def test_released_migrations_and_fixtures_never_change(version):
    release = RELEASES[version]
    with pytest.raises(SystemExit, match="is released"):
        snapshots.write_fixtures(version)
    migrations = sorted(MIGRATIONS.glob("versions/*.py"))[: int(release.schema)]
    files = [*migrations, *sorted(snapshots.FOLDER.glob(f"{version}-*.sql"))]
    content = b"".join(file.read_bytes() for file in files)
    assert hashlib.sha256(content).hexdigest() == release.files_digest
