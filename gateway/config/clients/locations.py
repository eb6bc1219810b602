"""Where each client keeps the file that applies to all of a user's projects."""

import os
import sys
from pathlib import Path


def claude_code() -> Path:
    return _from_environment("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"


def claude_desktop() -> Path:
    # Windows gives the packaged app a private copy of the roaming folder.
    packages = _from_environment("LOCALAPPDATA", Path.home() / "AppData/Local") / "Packages"
    packaged = packages.glob("Claude_*/LocalCache/Roaming/Claude")
    return next(packaged, _application_data() / "Claude") / "claude_desktop_config.json"


def cursor() -> Path:
    return Path.home() / ".cursor/mcp.json"


def vscode() -> Path:
    return _application_data() / "Code/User/mcp.json"


def codex() -> Path:
    return _from_environment("CODEX_HOME", Path.home() / ".codex") / "config.toml"


def gemini() -> Path:
    return _from_environment("GEMINI_CLI_HOME", Path.home()) / ".gemini/settings.json"


def cline() -> Path:
    name = "settings/cline_mcp_settings.json"
    folder = _from_environment("CLINE_DIR", Path.home() / ".cline")
    current = _from_environment("CLINE_DATA_DIR", folder / "data") / name
    # Older versions of the extension keep it in VS Code's storage.
    older = vscode().parent / "globalStorage/saoudrizwan.claude-dev" / name
    default = older if older.exists() and not current.exists() else current
    return _from_environment("CLINE_MCP_SETTINGS_PATH", default)


def windsurf() -> Path:
    return Path.home() / ".codeium/windsurf/mcp_config.json"


def _application_data() -> Path:
    """Return Electron's `appData`, which ignores the XDG variables outside Linux."""
    return {
        "win32": _from_environment("APPDATA", Path.home() / "AppData/Roaming"),
        "darwin": Path.home() / "Library/Application Support",
    }.get(sys.platform, _from_environment("XDG_CONFIG_HOME", Path.home() / ".config"))


def _from_environment(variable: str, default: Path) -> Path:
    chosen = os.environ.get(variable, "").strip()
    return Path(chosen).expanduser().absolute() if chosen else default
