"""The project as users install it: away from the checkout, with no development dependencies."""

import shutil
import sys
import zipfile

import pytest

from gateway import __version__
from tests.support import ROOT
from tests.support.system import run_checked

SHOP = ROOT / "tests/server/clients/shop.py"
PLUGIN_PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "shop"
version = "1"

[project.entry-points."gateway.categories"]
shop = "shop"
"""


def uv(*arguments):
    return run_checked(sys.executable, "-m", "uv", *arguments)


def install(folder, *requirements):
    """Return the `gateway` command of a new environment."""
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, "-c", ROOT / "requirements.txt", *requirements)
    return [folder / "bin" / "gateway"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The files that .dockerignore lets through, so that the image is known to have enough."""
    folder = tmp_path_factory.mktemp("source")
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            kept = ROOT / line[1:]
            if kept.is_dir():
                ignore = shutil.ignore_patterns("__pycache__", ".*")
                shutil.copytree(kept, folder / kept.name, ignore=ignore)
            else:
                shutil.copy(kept, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder, source)  # by way of the sdist
    [built] = folder.glob("*.whl")
    return built


def assert_serves_shop(gateway):
    assert gateway.run("--version").stdout.strip() == __version__
    listing = gateway.run("--help")  # which imports every command
    assert listing.returncode == 0, listing.stderr
    gateway.cli("migrate")
    key = gateway.cli("agent", "create", "clerk", "--allow", "shop")["key"]
    gateway.start()
    result = gateway.call("shop", "restock", key=key)
    assert result["content"][0]["text"] == "Restocked by clerk."


def test_the_wheel_holds_every_file_of_both_packages_and_the_migrations(source, wheel):
    places = {"gateway": "gateway", "categories": "categories", "migrations": "gateway/migrations"}
    expected = {
        f"{place}/{file.relative_to(source / folder).as_posix()}"
        for folder, place in places.items()
        for file in (source / folder).rglob("*")
        if file.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == expected
    assert "gateway/migrations/versions/0001_core.py" in packed


def test_an_editable_install_uses_the_migrations_of_its_checkout(source, tmp_path):
    uv(
        "pip",
        "install",
        "--python",
        sys.executable,
        "--target",
        tmp_path,
        "--no-deps",
        "-e",
        source,
    )
    assert not (tmp_path / "gateway").exists()
    [path_file] = tmp_path.glob("*.pth")
    assert path_file.read_text().split() == [str(source)]
    script = "from gateway.storage.migrate import MIGRATIONS; print(MIGRATIONS)"
    found = run_checked(sys.executable, "-B", "-c", script, cwd=source)
    assert found.strip() == str(source / "migrations")


def test_a_wheel_serves_a_category_from_another_package(wheel, tmp_path, new_gateway):
    plugin = tmp_path / "plugin"
    plugin.mkdir()
    (plugin / "pyproject.toml").write_text(PLUGIN_PROJECT)
    shutil.copy(SHOP, plugin)
    gateway = new_gateway(dialect="postgresql", env={"PYTHONPATH": None}, start=False)
    gateway.command = install(tmp_path / "venv", wheel, plugin)
    assert_serves_shop(gateway)


def test_a_git_url_serves_a_category_from_a_file(source, tmp_path, new_gateway):
    repository = shutil.copytree(source, tmp_path / "repository")
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run_checked(*git, "init")
    run_checked(*git, "add", ".")
    run_checked(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=All")
    config = '[categories.shop]\npath = "shop.py"'
    gateway = new_gateway(config, env={"PYTHONPATH": None}, start=False)
    shutil.copy(SHOP, gateway.folder)
    gateway.command = install(tmp_path / "venv", f"git+{repository.as_uri()}")
    shutil.rmtree(repository)
    assert_serves_shop(gateway)
