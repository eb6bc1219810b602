"""How to start the reference servers that the tests put behind a gateway."""

import json


def node_server(node_modules, name, *args):
    program = node_modules / f"@modelcontextprotocol/server-{name}/dist/index.js"
    return ["node", str(program), *map(str, args)]


def stdio_table(name, command, **settings):
    settings = {"command": command[0], "args": command[1:], **settings}
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in settings.items()]
    return f"[upstreams.{name}]\n" + "".join(lines)
