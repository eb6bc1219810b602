"""The types that CEL's functions and operators take and give."""

from dataclasses import dataclass

from gateway.policy.rules.times import CLOCK_FUNCTIONS


@dataclass(frozen=True, slots=True)
class Signature:
    """How a function is called."""

    usage: str
    parameters: tuple[tuple[str, ...], ...]  # the types of each, the receiver first; () is any
    result: str
    styles: tuple[str, ...] = ("call", "method")
    optional: int = 0  # how many of the last parameters may be left out


_STRING = ("string",)
_NUMERIC = ("int", "double", "string")
_CONVERSIONS = {
    "int": (*_NUMERIC, "timestamp"),
    "uint": _NUMERIC,
    "double": _NUMERIC,
    "bool": ("bool", "string"),
    "bytes": ("bytes", "string"),
    "string": (*_NUMERIC, "bool", "bytes", "timestamp", "duration"),
    "timestamp": ("string", "int", "timestamp"),
    "duration": ("string", "duration"),
    "type": (),
    "dyn": (),
}
_OF_DURATIONS = ("getHours", "getMinutes", "getSeconds", "getMilliseconds")

SIGNATURES = {
    "size": Signature("size(value)", (("string", "bytes", "list", "map"),), "int"),
    "matches": Signature('text.matches("^a")', (_STRING, _STRING), "bool"),
    "under": Signature('under(path, "/srv")', (_STRING, _STRING), "bool"),
    "lowerAscii": Signature("text.lowerAscii()", (_STRING,), "string"),
    **{
        name: Signature(f'text.{name}("a")', (_STRING, _STRING), "bool", ("method",))
        for name in ("contains", "startsWith", "endsWith")
    },
    **{
        name: Signature(f"{name}(value)", (kinds,), "int" if name == "uint" else name, ("call",))
        for name, kinds in _CONVERSIONS.items()
    },
    **{
        name: Signature(
            f'now.{name}() or now.{name}("Europe/Lisbon")',
            (("timestamp", "duration") if name in _OF_DURATIONS else ("timestamp",), _STRING),
            "int",
            optional=1,
        )
        for name in CLOCK_FUNCTIONS
    },
}

TYPE_NAMES = {
    "int",
    "uint",
    "double",
    "bool",
    "string",
    "bytes",
    "list",
    "map",
    "null_type",
    "type",
}
ORDERED = frozenset({"bool", "int", "double", "string", "bytes", "timestamp", "duration"})
# The result of each arithmetic operator, by the types of its operands.
ARITHMETIC = {
    **{(kind, operator, kind): kind for kind in ("int", "double") for operator in "+-*/"},
    **{(kind, "+", kind): kind for kind in ("string", "bytes", "list", "duration")},
    ("int", "%", "int"): "int",
    ("duration", "-", "duration"): "duration",
    ("timestamp", "-", "timestamp"): "duration",
    ("timestamp", "-", "duration"): "timestamp",
    ("timestamp", "+", "duration"): "timestamp",
    ("duration", "+", "timestamp"): "timestamp",
}
