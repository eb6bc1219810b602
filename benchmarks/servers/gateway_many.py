"""A private category with the tools echo_0, echo_1 and so on. Each has its own description."""

import os

from gateway import Category

many = Category("many", "Echoes to measure.")


def add_echo(number: int) -> None:
    async def echo(text: str) -> str:
        return text

    echo.__doc__ = f"Return the text.\n\nArgs:\n    text: Any text for echo number {number}."
    many.tool(name=f"echo_{number}", read_only=True)(echo)


for number in range(int(os.environ["TOOLS_PER_CATEGORY"])):
    add_echo(number)
