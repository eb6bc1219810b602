"""Changes to the TOML file are recorded once, and with no secret."""

from tests.support import eventually
from tests.support.commands import succeeds

PRIVATE = 'name = "first"\n[categories.analytics]\npublic = false\n'
PUBLIC = 'name = "second"\n[categories.analytics]\npublic = true\n'
OPENED = {
    "categories.analytics.public": {"before": False, "after": True},
    "name": {"before": "first", "after": "second"},
}
CLOSED = {key: {"before": one["after"], "after": one["before"]} for key, one in OPENED.items()}

PLUGIN = """
from pydantic import BaseModel, field_validator
from gateway import Category

class Own(BaseModel):
    phrase: str

    @field_validator("phrase")
    @classmethod
    def check(cls, value):
        if "wrong" in value:
            raise ValueError(f"{value} will not do")
        return value

category = Category("own", "Has a setting.", settings=Own)
"""
SECRETS = """
name = "${NAME:-hunter2-default}"
[upstreams.remote]
url = "http://user:hunter2-password@127.0.0.1:9/hunter2-path?key=hunter2-query"
headers = { X-Token = "hunter2-header" }
enabled = false
[upstreams.child]
command = "true"
args = ["--token", "hunter2-argument"]
env = { TOKEN = "hunter2-env" }
description = "${TOKEN}"
[upstreams.pasted]
command = "server --token hunter2-command"
[categories.own]
path = "own.py"
phrase = "hunter2-own"
"""


def recorded(gateway):
    """Return each action and its changes or reason, oldest first."""
    return [
        (one["action"], one["detail"].get("changes") or one["detail"].get("reason"))
        for one in reversed(succeeds(gateway, "changes", "list"))
        if one["action"].startswith("settings.")
    ]


def save(gateway, text, *servers):
    """Replace the file, and wait until these servers use it."""
    draft = gateway.config_path.with_suffix(".new")
    draft.write_text(text)
    draft.replace(gateway.config_path)
    for server in servers:
        eventually(lambda server=server: server.http.get("/").json()["server"] in text)


def test_each_edit_is_recorded_once_for_all_replicas(new_gateway, dialect):
    first = new_gateway(PRIVATE, dialect=dialect)
    second = first.replica()
    for count, text in enumerate([PUBLIC, PRIVATE, "nmae = 1", PRIVATE], 2):
        save(first, text, *([] if "nmae" in text else [first, second]))
        eventually(lambda count=count: len(recorded(first)) >= count)
        if "nmae" in text:
            eventually(lambda: all("nmae" in one.output for one in (first, second)))
    assert (first.stop(), second.stop()) == (0, 0)
    save(first, PUBLIC)
    first.start().stop()
    assert recorded(first)[1:] == [
        ("settings.change", OPENED),
        ("settings.change", CLOSED),
        ("settings.refuse", "nmae: unknown key. Did you mean 'name'?"),
        ("settings.restore", None),
        ("settings.change", OPENED),
    ]


def test_replicas_with_different_files_do_not_answer_each_other(new_gateway):
    first = new_gateway(PRIVATE)
    late = first.replica(start=False)
    late.config_path = first.folder / "late.toml"
    late.env["GATEWAY_CONFIG"] = str(late.config_path)
    save(late, PRIVATE)
    late.start()
    for server in (first, late):
        for text in (PUBLIC, PRIVATE, PUBLIC):
            save(server, text, server)
    save(late, 'name = "apart"', late)
    eventually(lambda: "apart" in str(recorded(first)))
    first.restart()
    late.restart()
    assert [changes for _, changes in recorded(first)[1:-1]] == [OPENED, CLOSED, OPENED]


def test_stdio_records_nothing(new_gateway):
    gateway = new_gateway(PUBLIC, start=False)
    assert gateway.run("stdio", "office").returncode == 0
    assert recorded(gateway) == []


def test_a_file_that_stops_start_up_is_recorded_once(new_gateway):
    gateway = new_gateway('default_category = "absent"', start=False)
    succeeds(gateway, "migrate")
    for _ in range(2):
        assert gateway.run("serve", "--port", "0").returncode == 1
    [(action, reason)] = recorded(gateway)
    assert (action, reason.partition(":")[0]) == ("settings.refuse", "default_category")


def test_no_secret_is_stored_and_a_changed_one_is_noticed(new_gateway):
    gateway = new_gateway(SECRETS, env={"TOKEN": "hunter2-variable"}, start=False)
    (gateway.folder / "own.py").write_text(PLUGIN)
    gateway.start()
    hidden = {"before": "[hidden]", "after": "[hidden]"}
    save(gateway, SECRETS.replace("-argument", "-other"))
    eventually(lambda: recorded(gateway)[-1][1] == {"upstreams.child.args": hidden})
    save(gateway, SECRETS.replace("-own", "-wrong"))
    eventually(lambda: recorded(gateway)[-1][1] == "categories.own.phrase: [hidden] will not do.")
    gateway.stop()
    save(gateway, SECRETS)
    gateway.start()
    assert recorded(gateway)[-1][1] == {"*": hidden}
    added = {key: one["after"] for key, one in recorded(gateway)[0][1].items()}
    assert added["upstreams.remote.url"] == "http://127.0.0.1:9/[hidden]"
    assert added["upstreams.child.description"] == "${TOKEN}"
    for table in ("changes", "secrets"):
        assert "hunter2" not in str(gateway.sql(f"SELECT * FROM gateway_{table}"))
    token = succeeds(gateway, "admin", "create", "reader")["token"]
    gateway.http.post("/admin/sign-in", data={"token": token})
    assert "upstreams.child.args</span>" in gateway.http.get("/admin/changes").text


def test_a_secret_that_was_pasted_as_a_key_is_not_repeated(new_gateway):
    gateway = new_gateway(start=False)
    succeeds(gateway, "migrate")
    for table in (
        'url = "http://127.0.0.1:9"\nheaders = { "Authorization: Bearer hunter2" = "" }',
        'command = "true"\nenv = { "TOKEN=hunter2" = "" }',
    ):
        save(gateway, f"[upstreams.up]\n{table}")
        assert "hunter2" not in gateway.run("serve", "--port", "0").stderr
    save(gateway, "")
    assert [reason.partition(": ")[0] for _, reason in recorded(gateway)] == [
        "upstreams.up.headers.Authorization:...",
        "upstreams.up.env.TOKEN=...",
    ]
