"""Turn a parsed kernel into the instructions that `native/` runs, and launch them."""

import ctypes
import itertools
import re
from ctypes import c_bool, c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from functools import cache

import numpy as np

from tests.support.emulator import ptx
from tests.support.emulator.library import native
from tests.support.emulator.state import machine

# Nothing is behind the last: the only global variables are the messages of failed assertions.
WINDOWS = {"shared": 1 << 24, "local": 2 << 24, "param": 3 << 24, "global": 4 << 24}
SPECIAL_REGISTERS = [
    *(f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"),
    *("%laneid", "%warpid", "_"),
]
POISON = 0xFBFBFBFBFBFBFBFB
# An address tells its space, and with one instruction at a time, caches and ordering do not show.
NO_EFFECT = re.compile(
    r"\.(global|shared(::cta)?|local|param|nc|ca|cg|L[12]::\w+|volatile"
    r"|relaxed|acquire|release|acq_rel|cta|gpu|sync|aligned|uni)(?=\.|$)"
)
COUNTS = ("instructions", "barriers", "bytes read", "bytes written", "atomics", "atomic sectors")


class Instruction(ctypes.Structure):
    _fields_ = (
        ("handler", c_void_p),
        *((name, c_int32) for name in ("flow", "first_operand", "guard", "is_guard_negated")),
    )


class Launch(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("instructions", "operands", "initial_values", "was_run")),
        ("n_registers", c_int64),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("allocations", c_void_p),
        ("n_allocations", c_int64),
        ("parameters", c_char_p),
        *((name, c_uint64) for name in ("parameter_bytes", "shared_bytes", "local_bytes")),
        ("checks_races", c_bool),
    )


native().look_up.restype = ctypes.POINTER(Instruction)
native().run.restype = c_char_p
_look_up = cache(lambda form: native().look_up(form.encode()))
_seeds = itertools.count()


class Program:
    """A decoded kernel. Any instruction that is not known is refused here, even if never run."""

    def __init__(self, module, name):
        self.name, self.entry = name, ptx.parse(module, name)
        self.symbols, self.sizes = _lay_out(self.entry.variables)
        self.symbols |= self.entry.labels | {"WARP_SZ": 32}
        self.registers = {name: number for number, name in enumerate(SPECIAL_REGISTERS)}

        operands, instructions = [], []
        for statement in [*self.entry.statements, ptx.Statement("exit", [], None, False, "")]:
            definition, words = self._decode(statement)
            guard = self._register(statement.guard) if statement.guard else -1
            fields = definition.handler, definition.flow, len(operands), guard
            instructions.append(Instruction(*fields, statement.is_guard_negated))
            operands += map(self._register, words)
        self.instructions = (Instruction * len(instructions))(*instructions)
        self.operands = np.array(operands, np.int32)
        values = [key if isinstance(key, int) else POISON for key in self.registers]
        self.initial_values = np.array(values, np.uint64)
        self.was_run = np.zeros(len(instructions), bool)

    def pack(self, pointers):
        """Return the parameters' bytes, given the address of a list of their addresses."""
        declared = [variable for variable in self.entry.variables if variable.space == "param"]
        sources = (c_void_p * len(declared)).from_address(pointers) if declared else []
        packed = bytearray(self.sizes["param"])
        for (_, name, n_bytes), source in zip(declared, sources, strict=True):
            start = self.symbols[name] - WINDOWS["param"]
            packed[start : start + n_bytes] = ctypes.string_at(source, n_bytes)
        return bytes(packed)

    def run(self, grid, block, dynamic_bytes, parameters, allocations, checks_races):
        """Return the counts of the work done."""
        spans = np.array([(a.start, a.stop) for a in allocations], np.uint64)
        tables = (table.ctypes.data for table in (self.operands, self.initial_values, self.was_run))
        launch = Launch(
            ctypes.addressof(self.instructions), *tables, len(self.registers), grid, block,
            spans.ctypes.data, len(spans), parameters, len(parameters),
            self.sizes["shared"] + dynamic_bytes, self.sizes["local"], checks_races,
        )  # fmt: skip
        counts, stopped_at = (c_uint64 * len(COUNTS))(), c_int32()
        if fault := native().run(
            ctypes.byref(launch), next(_seeds), counts, ctypes.byref(stopped_at)
        ):
            statement = self.entry.statements[stopped_at.value].text
            raise machine.fault(f"{fault.decode()} in {self.name}: {statement}")
        return dict(zip(COUNTS, counts, strict=True))

    def _decode(self, statement):
        """Return the definition, and the words that become its operands."""
        opcode, operands = NO_EFFECT.sub("", statement.opcode), statement.operands
        if opcode == "call" and operands[0] == "__assertfail":
            opcode, operands = "trap", []
        shapes, words = [], []
        for operand in operands:
            if operand.startswith("["):
                base, _, offset = operand[1:-1].partition("+")
                shapes.append("[]")
                words += [base, offset or "0"]
            else:
                parts = re.split(r"[,|]", operand.strip("{}"))
                shapes.append(f"{{{len(parts)}}}" if len(parts) > 1 else "r")
                words += parts
        form = f"{opcode} {','.join(shapes)}"
        if not (definition := _look_up(form)):
            raise machine.fault(f"unknown instruction '{form}' in {self.name}: {statement.text}")
        return definition.contents, words

    def _register(self, word):
        """A literal or a symbol gets a register that holds its value."""
        key = word = word.strip()
        if word in self.symbols:
            key = self.symbols[word]
        elif re.fullmatch(r"0[fFdD][0-9A-Fa-f]+", word):
            key = int(word[2:], 16)
        elif re.fullmatch(r"-?\d\w*", word):
            key = int(word.rstrip("U"), 0) % 2**64
        elif word not in self.registers and self.entry.registers.isdisjoint(
            [word.rstrip("0123456789"), word]
        ):
            raise machine.fault(f"unknown operand '{word}' in {self.name}")
        return self.registers.setdefault(key, len(self.registers))


def _lay_out(variables):
    """Return each variable's address, and the bytes of each space."""
    addresses, sizes = {}, dict.fromkeys(WINDOWS, 0)
    for space, name, n_bytes in sorted(variables, key=lambda variable: not variable.n_bytes):
        addresses[name] = WINDOWS[space] + sizes[space]
        sizes[space] += -(-n_bytes // 16) * 16
    return addresses, sizes
