"""Merging the gateway's entry into a client's file."""

import json
import stat
import sys
import tomllib
from dataclasses import replace

import pyjson5
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.config.clients import CLIENTS, jsonc
from gateway.config.clients.writing import write_entry
from gateway.errors import OperatorError

ENTRY = {"url": "http://a/mcp", "headers": {"Authorization": "Bearer gwk_new"}}
CODEX_ENTRY = {"url": "http://a/mcp", "http_headers": {"Authorization": "Bearer gwk_new"}}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file"


def write(file, before=None, client="cursor"):
    if before is not None:
        file.write_bytes(before.encode())
    entry = CODEX_ENTRY if client == "codex" else ENTRY
    write_entry(replace(CLIENTS[client], user_file=lambda: file), "gateway", entry)
    return file.read_bytes().decode()


def test_json_keeps_its_comments_indentation_and_line_ends(file):
    before = (
        '// Ours\n{\n\t"mcpServers": {\n\t\t"a": {"url": "//{"} // why }\n\t},\n\t"n": 1.10,\n}'
    )
    added = (
        '\t\t"gateway": {\n\t\t\t"url": "http://a/mcp",\n\t\t\t"headers": {\n'
        '\t\t\t\t"Authorization": "Bearer gwk_new"\n\t\t\t}\n\t\t}\n'
    )
    expected = before.replace(" // why }\n", f", // why }}\n{added}")
    assert write(file, before.replace("\n", "\r\n")) == expected.replace("\n", "\r\n")


@pytest.mark.parametrize(
    "before",
    ["", "// none yet", "{}", "\ufeff{ /* } */ }", '{"mcpServers": null}', "{mcpServers: {},}"],
)
def test_json_with_no_servers_yet(file, before):
    after = write(file, before)
    assert pyjson5.decode(after) == {"mcpServers": {"gateway": ENTRY}}
    assert all(comment in after for comment in ("// none yet", "/* } */") if comment in before)


VALUES = st.recursive(
    st.none() | st.integers() | st.text('/*"\\{}[],: \né', max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text('a/"', max_size=2), inner),
    max_leaves=6,
)


@settings(max_examples=100)
@given(st.dictionaries(st.sampled_from("ab"), VALUES), VALUES, st.sampled_from([None, 0, 4]))
def test_setting_a_member_changes_no_other(inner, value, indent):
    text = json.dumps({"x": value, "in": inner, "z": inner}, indent=indent)
    edited = json.loads(jsonc.with_value(text, ("in", "a"), value))
    assert edited == {"x": value, "in": inner | {"a": value}, "z": inner}


@pytest.mark.parametrize(
    "before",
    [
        "",
        "model = 'x' # why",
        "[mcp_servers.a]\r\ncommand = 'a'\r\n\r\n# About the TUI\r\n[tui]\r\n",
        "mcp_servers.a.command = 'a'\n",
    ],
)
def test_toml_is_appended_to(file, before):
    after = write(file, before, "codex")
    assert after.startswith(before)
    assert tomllib.loads(after)["mcp_servers"]["gateway"] == CODEX_ENTRY


@pytest.mark.parametrize(
    ("client", "before"),
    [
        (
            "cursor",
            '{"mcpServers": {"gateway": {"url": "http://a/mcp", // ours\n "disabledTools": ["b"],'
            ' "headers": {"X-Proxy": "p", "Authorization": "Bearer gwk_old"}}}}',
        ),
        (
            "codex",
            '[mcp_servers.gateway]\nurl = "http://a/mcp" # ours\ndisabled_tools = ["b"]\n'
            'http_headers = { X-Proxy = "p", Authorization = "Bearer gwk_old" }\n',
        ),
    ],
)
def test_an_earlier_entry_keeps_what_the_user_added(file, client, before):
    assert write(file, before, client) == before.replace("gwk_old", "gwk_new")


def test_an_earlier_entry_loses_its_other_ways_to_connect(file):
    old = {"command": "gateway", "env": {"GATEWAY_AGENT_KEY": "k"}, "headers": {"X-Agent-Key": "k"}}
    after = write(file, json.dumps({"mcpServers": {"gateway": old}}))
    assert json.loads(after) == {"mcpServers": {"gateway": ENTRY}}


@pytest.mark.parametrize(
    ("client", "before", "problem"),
    [
        ("cursor", '{"mcpServers": {"a": {} "b": {}}}', "not valid JSON"),
        ("cursor", "[]", "should hold an object"),
        ("cursor", '{"mcpServers": ["a"]}', "should hold an object"),
        ("cursor", '{"mcpServers": {"gateway": {"command": "other"}}}', "no key of a gateway"),
        ("cursor", '{"mcpServers": {"gateway": {"headers": {/**/"X-Agent-Key": ""}}}}', "comment"),
        ("codex", "[mcp_servers.gateway.env]\nGATEWAY_AGENT_KEY = 'k' # ours\n", "comment"),
        ("codex", "model = ", "not valid TOML"),
    ],
)
def test_a_file_that_cannot_be_merged_is_left_alone(file, client, before, problem):
    with pytest.raises(OperatorError, match=problem):
        write(file, before, client)
    assert {one.name: one.read_text() for one in file.parent.iterdir()} == {"file": before}


def test_the_file_is_replaced_behind_its_link_and_no_backup_is_overwritten(file):
    real = file.with_name("real")
    real.write_text("{}")
    file.symlink_to(real)
    with real.open() as reader:
        first = write(file)
        assert reader.read() == "{}"
    write(file)
    backups = [file.with_name(name) for name in ("real.bak", "real.2.bak")]
    assert file.is_symlink()
    assert [backup.read_text() for backup in backups] == ["{}", first]
    assert {stat.S_IMODE(one.stat().st_mode) for one in (real, *backups)} == {0o600}


@pytest.mark.parametrize(
    ("platform", "present", "client", "expected"),
    [
        ("darwin", None, "vscode", "Library/Application Support/Code/User/mcp.json"),
        ("win32", None, "claude-desktop", "AppData/Roaming/Claude/claude_desktop_config.json"),
        (
            "win32",
            "AppData/Local/Packages/Claude_x/LocalCache/Roaming/Claude",
            "claude-desktop",
            "claude_desktop_config.json",
        ),
        (
            "linux",
            ".config/Code/User/globalStorage/saoudrizwan.claude-dev/settings/"
            "cline_mcp_settings.json",
            "cline",
            "",
        ),
    ],
)
def test_locations(tmp_path, monkeypatch, platform, present, client, expected):
    folder = tmp_path / (present or "")
    folder.mkdir(parents=True, exist_ok=True)
    with monkeypatch.context() as patch:
        patch.setattr("os.environ", {"HOME": str(tmp_path)})
        patch.setattr(sys, "platform", platform)
        found = CLIENTS[client].user_file()
    assert found == folder / expected
