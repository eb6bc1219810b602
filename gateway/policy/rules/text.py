"""Static analysis of a rule: the arguments that it reads, and a bound on its cost.

The CEL library exposes no syntax tree and cannot be interrupted, so this works on tokens.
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
    """A rule's tokens, and what can be learned from them without evaluating it."""

    tokens: tuple[str, ...]
    arguments: frozenset[str]  # those read as args.name or args["name"]
    reads_all: bool  # it also uses `args` in some other way
    loop_variables: frozenset[str]
    loop_depth: int
    max_list_length: int  # among the rule's list and map literals
    growth: int  # the factor by which concatenation can enlarge a value

    def steps(self, copy_steps: int, max_length: int) -> int:
        """Return an upper bound on the work. Each iteration may copy all that the rule reads."""
        regex_steps = _STEPS_TO_COMPILE_A_REGEX * self.tokens.count("matches")
        per_iteration = copy_steps * self.growth + regex_steps
        iterations: int = (max(max_length, self.max_list_length) * self.growth) ** self.loop_depth
        return iterations * per_iteration

    def calls_of(self, function: str) -> list[list[tuple[str, ...]]]:
        """Return the tokens of each argument, for each call of a function."""
        pairs = enumerate(zip(self.tokens, self.tokens[1:], strict=False))
        return [_members(self.tokens, at + 1) for at, pair in pairs if pair == (function, "(")]


def is_string(token: str) -> bool:
    return len(token) > 1 and token[-1] in "\"'"


def read_rule(source: str) -> RuleText:
    """Analyse a rule, which must be valid CEL."""
    tokens = tuple(token for token in _TOKEN.findall(source) if not token.startswith("//"))
    names: list[str | None] = []
    variables: set[str] = set()
    is_loop_open: list[bool] = []
    depth, max_length = 0, 1
    for at, token in enumerate(tokens):
        if token == "args":
            names.append(_argument_named(*(*tokens[at + 1 : at + 4], "", "", "")[:3]))
        elif token in ("[", "{"):
            max_length = max(max_length, len(_members(tokens, at)))
        elif token == "(":
            is_loop_open.append(at > 0 and tokens[at - 1] in _LOOPS)
            depth = max(depth, sum(is_loop_open))
            if is_loop_open[-1]:
                variables.add(tokens[at + 1])
        elif token == ")":
            is_loop_open.pop()
    growth = (1 + tokens.count("+")) ** (1 + tokens.count("map"))
    named = frozenset(name for name in names if name is not None)
    return RuleText(tokens, named, None in names, frozenset(variables), depth, max_length, growth)


def _argument_named(first: str, second: str, third: str) -> str | None:
    if first == "." and second.isidentifier() and third != "(":
        return second
    if first == "[" and _PLAIN_STRING.fullmatch(second) and third == "]":
        return second[1:-1]
    return None


def _members(tokens: tuple[str, ...], opening: int) -> list[tuple[str, ...]]:
    """Return the tokens between a bracket and its closing bracket, split at the commas."""
    members, start, depth = [], opening + 1, 0
    for at in range(opening, len(tokens)):
        depth += (tokens[at] in ("(", "[", "{")) - (tokens[at] in (")", "]", "}"))
        if depth == 0 or (depth == 1 and tokens[at] == ","):
            members.append(tokens[start:at])
            start = at + 1
        if depth == 0:
            break
    return members
