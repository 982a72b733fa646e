"""Enough of an ARC600 to run the patch, from objdump's reading of the bytes that are shipped."""

import operator
import re
import subprocess
from collections import defaultdict

from tests.ssh_servers import require_program

WORD = 0xFFFFFFFF
ZERO, NEGATIVE, CARRY = 1 << 11, 1 << 10, 1 << 9
OPERATIONS = {
    "add": operator.add,
    "sub": operator.sub,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "asl": operator.lshift,
    "lsr": operator.rshift,
    "bset": lambda value, bit: value | 1 << bit,
    "bclr": lambda value, bit: value & ~(1 << bit),
    "bmsk": lambda value, bit: value & (2 << bit) - 1,
    "mov": lambda value: value,
    "lr": lambda value: value,
    "extb": lambda value: value & 0xFF,
    "extw": lambda value: value & 0xFFFF,
    "sexw": lambda value: (value & 0xFFFF ^ 0x8000) - 0x8000,
}
COMPARISONS = {"brne": operator.ne, "breq": operator.eq, "brlo": operator.lt, "brhs": operator.ge}
SIZES = {"ld": 4, "ldw": 2, "st": 4, "sth": 2}


def disassemble(ucode, folder):
    """By address: the mnemonic, the operands, the branch target and the next address."""
    (folder / "ucode.bin").write_bytes(ucode)
    (folder / "ucode.s").write_text('.incbin "ucode.bin"\n')
    assemble = [require_program("arc-linux-gnu-as"), "-mcpu=arc600", "ucode.s"]
    subprocess.run(assemble, cwd=folder, check=True)
    program = {}
    for start, stop in [(0x7E60, 0x7E82), (0xF484, 0xF4E4), (0x1B700, 0x1B900)]:
        command = ["arc-linux-gnu-objdump", "-dz", "a.out"]
        command += [f"--start-address={start}", f"--stop-address={stop}"]
        text = subprocess.run(
            command, cwd=folder, check=True, capture_output=True, text=True
        ).stdout
        line = r"^ *(\w+):\t([\w ]+)\t(\S+)\t?([^\t\n]*)(?:\t;(\w+))?"
        for at, code, name, operands, target in re.findall(line, text, re.MULTILINE):
            after = int(at, 16) + len(code.replace(" ", "")) // 2
            values = re.findall(r"-?\w+", operands)
            program[int(at, 16)] = (name.replace("_s", ""), values, int(target or "0", 16), after)
    return program


class Processor:
    def __init__(self, program):
        self.program = program
        self.registers = {}
        self.memory = defaultdict(int)
        self.written = set()

    def read(self, address, size):
        return bytes(self.memory[address + n] for n in range(size))

    def write(self, address, content):
        self.memory.update(enumerate(content, address))

    def run(self, address, stop):
        """Returns how many instructions it took."""
        for count in range(1000):
            if address == stop:
                return count
            name, _, _, after = self.program[address]
            target = self._step(address)
            if name.endswith(".d"):
                self._step(after)
            address = after if target is None else target
        raise AssertionError("the hook does not return")

    def _step(self, address):
        """Returns where it jumps to, if it does."""
        full_name, operands, target, after = self.program[address]
        name, _, suffix = full_name.partition(".")
        registers = self.registers
        values = [registers[o] if o in registers else int(o, 0) & WORD for o in operands]
        if name == "bl":
            registers["blink"] = self.program[after][3] if suffix == "d" else after
            return target
        if name == "j":
            return values[0]
        if name in COMPARISONS:
            return target if COMPARISONS[name](*values[:2]) else None
        if name in ("beq", "bne"):
            return target if bool(registers["status32"] & ZERO) == (name == "beq") else None
        if name in ("push", "pop"):
            kind = ("st", "aw", -4) if name == "push" else ("ld", "ab", 4)
            self._transfer(*kind[:2], [operands[0], "sp"], [values[0], registers["sp"], kind[2]])
        elif name in SIZES:
            self._transfer(name, suffix, operands, values)
        elif name != "nop":
            self._compute(name, suffix, operands[0], values)
        return None

    def _transfer(self, name, suffix, operands, values):
        size, (value, base, offset) = SIZES[name], [*values, 0][:3]
        moved = base + offset * (size if suffix == "as" else 1) & WORD
        address = base if suffix == "ab" else moved
        assert address % size == 0, "the ARC600 has no unaligned access"
        if name.startswith("ld"):
            self.registers[operands[0]] = int.from_bytes(self.read(address, size), "little")
        else:
            self.write(address, value.to_bytes(4, "little")[:size])
            self.written.update(range(address, address + size))
        if suffix in ("ab", "aw"):
            self.registers[operands[1]] = moved

    def _compute(self, name, suffix, destination, values):
        status = self.registers["status32"]
        assert suffix in ("", "f", "hi")
        if name == "flag":
            status = values[0]
        elif name == "cmp":
            status = _flags(status, values[0] - values[1]) & ~CARRY | CARRY * (
                values[0] < values[1]
            )
        elif name == "btst":
            status = _flags(status, values[0] & 1 << values[1])
        elif suffix != "hi" or not status & (CARRY | ZERO):
            result = OPERATIONS[name](*values[1:]) & WORD
            status = _flags(status, result) if suffix == "f" else status
            if destination != "0":
                self.registers[destination] = result
        self.registers["status32"] = status


def _flags(status, result):
    return status & ~(ZERO | NEGATIVE) | ZERO * (not result & WORD) | NEGATIVE * (result >> 31 & 1)
