"""Parse one kernel out of a PTX module."""

import re
from typing import NamedTuple

_NOISE = re.compile(r"//[^\n]*|^\s*\.(?:loc|file)\s[^\n]*", re.MULTILINE)
_VARIABLE = re.compile(
    r"\.(?P<space>param|shared|local|global)\s+(?:\.align\s+\d+\s+)?\.[bsuf](?P<bits>\d+)\s+"
    r"(?:\.ptr\s+(?:\.global\s+)?\.align\s+\d+\s+)?(?P<name>[\w$]+)(?:\[(?P<length>\d*)\])?"
)
_STATEMENT = re.compile(
    r"[\s{}]*(?:(?P<label>[\w$]+):(?!:)"
    r"|(?:@(?P<negated>!?)(?P<guard>[%\w]+)\s+)?(?P<opcode>[\w.:]+)\s*(?P<operands>[^;]*);)"
)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*")


class Variable(NamedTuple):
    space: str
    name: str
    n_bytes: int  # 0 for the shared memory whose size the launch gives


class Statement(NamedTuple):
    opcode: str
    operands: list[str]
    guard: str | None
    is_guard_negated: bool
    text: str


class Entry(NamedTuple):
    variables: list[Variable]
    statements: list[Statement]
    registers: set[str]  # as declared: %r stands for %r1, %r2 and so on
    labels: dict[str, int]  # the statement that each stands before
    n_threads: int | None  # that a block must have


def parse(module, name):
    text = _NOISE.sub("", module.partition(".section")[0])
    head = re.search(rf"\.entry\s+{re.escape(name)}\s*\(([^)]*)\)([^{{]*)\{{", text)
    body = text[head.end() : _closing_brace(text, head.end())]
    at_top_level = [v for v in _variables(text[: head.start()]) if v.space in ("shared", "global")]
    # The parameters in the body are those of calls.
    within = [v._replace(space="local") if v.space == "param" else v for v in _variables(body)]

    statements, registers, labels, place = [], set(), {}, 0
    while found := _STATEMENT.match(body, place):
        place = found.end()
        if found["label"]:
            labels[found["label"]] = len(statements)
        elif found["opcode"].startswith(".reg"):
            registers.update(re.findall(r"(?<![.<\w])[%\w]+", found["operands"]))
        elif not found["opcode"].startswith("."):
            operands = [operand.strip() for operand in _OPERAND.findall(found["operands"])]
            guard, source = (found["guard"], bool(found["negated"])), found[0].strip("{} \t\n")
            statements.append(Statement(found["opcode"], operands, *guard, source))
    assert not body[place:].strip("{} \t\n"), f"cannot parse {body[place : place + 80]!r}"

    required = re.search(r"\.reqntid\s+(\d+)", head[2])
    variables = [*_variables(head[1]), *at_top_level, *within]
    return Entry(variables, statements, registers, labels, required and int(required[1]))


def _variables(text):
    return [
        Variable(space, name, int(bits) // 8 * (1 if length is None else int(length or 0)))
        for space, bits, name, length in (found.groups() for found in _VARIABLE.finditer(text))
    ]


def _closing_brace(text, start):
    depth = 1
    for brace in re.compile(r"[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise AssertionError("the kernel does not end")
