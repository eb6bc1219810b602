"""What a rule's text shows: the arguments that it names, and how much work it can be.

The CEL library gives no syntax tree and cannot be interrupted, so this reads the tokens.
"""

import re
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""//[^\n]*
    | [bB]?[rR] (?: \"\"\".*?\"\"\" | '''.*?''' | "[^"]*" | '[^']*' )
    | [bB]? (?: \"\"\"(?:\\.|[^\\])*?\"\"\" | '''(?:\\.|[^\\])*?'''
              | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' )
    | \w+ | \S""",
    re.VERBOSE | re.DOTALL,
)
_PLAIN_STRING = re.compile(r"""(["'])[^"'\\]*\1""")
_LOOPS = {"all", "exists", "exists_one", "existsOne", "filter", "map"}
_STEPS_TO_COMPILE_A_REGEX = 5000


@dataclass(frozen=True, slots=True)
class RuleText:
    tokens: tuple[str, ...]
    arguments: frozenset[str]  # those read as args.name or args["name"]
    reads_all: bool  # it also uses `args` in some other way
    loop_variables: frozenset[str]
    loop_depth: int
    longest_list: int  # of those written in the rule
    growth: int  # how many times over it can repeat a value, by joining

    def steps(self, weight: int, longest: int) -> int:
        """A ceiling on its work. Each turn of a loop may copy all that the rule reads."""
        turn = weight * self.growth + _STEPS_TO_COMPILE_A_REGEX * self.tokens.count("matches")
        turns: int = (max(longest, self.longest_list) * self.growth) ** self.loop_depth
        return turns * turn

    def calls_of(self, function: str) -> list[list[tuple[str, ...]]]:
        """For each call of a function, the tokens of each of its arguments."""
        pairs = enumerate(zip(self.tokens, self.tokens[1:], strict=False))
        return [_members(self.tokens, at + 1) for at, pair in pairs if pair == (function, "(")]


def is_string(token: str) -> bool:
    return len(token) > 1 and token[-1] in "\"'"


def read_rule(source: str) -> RuleText:
    """The source must be valid CEL."""
    tokens = tuple(token for token in _TOKEN.findall(source) if not token.startswith("//"))
    names: list[str | None] = []
    variables: set[str] = set()
    is_loop_open: list[bool] = []
    depth, longest = 0, 1
    for at, token in enumerate(tokens):
        if token == "args":
            names.append(_argument_named(*(*tokens[at + 1 : at + 4], "", "", "")[:3]))
        elif token in ("[", "{"):
            longest = max(longest, len(_members(tokens, at)))
        elif token == "(":
            is_loop_open.append(at > 0 and tokens[at - 1] in _LOOPS)
            depth = max(depth, sum(is_loop_open))
            if is_loop_open[-1]:
                variables.add(tokens[at + 1])
        elif token == ")":
            is_loop_open.pop()
    growth = (1 + tokens.count("+")) ** (1 + tokens.count("map"))
    named = frozenset(name for name in names if name is not None)
    return RuleText(tokens, named, None in names, frozenset(variables), depth, longest, growth)


def _argument_named(first: str, second: str, third: str) -> str | None:
    if first == "." and second.isidentifier() and third != "(":
        return second
    if first == "[" and _PLAIN_STRING.fullmatch(second) and third == "]":
        return second[1:-1]
    return None


def _members(tokens: tuple[str, ...], opening: int) -> list[tuple[str, ...]]:
    """What stands between a bracket and its partner, split at the commas."""
    members, start, depth = [], opening + 1, 0
    for at in range(opening, len(tokens)):
        depth += (tokens[at] in ("(", "[", "{")) - (tokens[at] in (")", "]", "}"))
        if depth == 0 or (depth == 1 and tokens[at] == ","):
            members.append(tokens[start:at])
            start = at + 1
        if depth == 0:
            break
    return members
