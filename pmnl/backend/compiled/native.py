"""A `Composite`'s value and gradient as a C function, for a sampler that runs outside Python.

The sums are compiled kernels. The part around them changes with every prior and choice of
coordinates and is short, so it is not compiled but written on a tape that one small compiled loop
interprets. If any op has no compiled form, the C function calls back into Python.
"""

import ctypes
from typing import Any

import numpy as np

from pmnl.backend import operations as ops
from pmnl.backend.compiled.stepping import for_c
from pmnl.backend.composite import Composite
from pmnl.backend.expressions import Expr, ordered
from pmnl.backend.jit import compile_function
from pmnl.backend.kernel import Kernel
from pmnl.backend.operations import Operation

_CALL, _COPY, _FIRST_OPERATION = range(3)
_OP, _TARGET, _A, _B, _C, _WIDTH = range(6)  # the words of an instruction, and how many they are
# The words of the context: three arrays' addresses, each followed by a count.
_CODE, _INSTRUCTIONS, _INITIAL, _REGISTERS, _RESULTS, _COORDINATES = range(6)
_COSTLY = 100_000  # statements times rows: about 50 µs a call
# Always in the interpreter, so that nearly all models share one compilation of it.
_USUAL = (
    *(value for value in vars(ops).values() if isinstance(value, Operation) and value.source),
)
_SIGNATURE = "int64(uint64, CPointer(float64), CPointer(float64), CPointer(float64), int64)"
_INTERPRETER = f"""\
def kernel(size, point, gradient, value, address):
    head = integers_at(address)
    code, initial = integers_at(head[{_CODE}]), floats_at(head[{_INITIAL}])
    results = integers_at(head[{_RESULTS}])
    memory = np.empty(head[{_REGISTERS}])
    base = np.int64(memory.ctypes.data)
    r = floats_at(base)
    for i in range(head[{_REGISTERS}]):
        r[i] = initial[i]
    for i in range(head[{_COORDINATES}]):
        r[i] = point[i]
    for i in range(head[{_INSTRUCTIONS}]):
        at = {_WIDTH} * i
        op, target = code[at + {_OP}], code[at + {_TARGET}]
        first, second, third = code[at + {_A}], code[at + {_B}], code[at + {_C}]
        if op == {_CALL}:
            call_kernel(first, second, base + 8 * third, base + 8 * target)
            continue
        a, b, c = r[first], r[second], r[third]
{{branches}}
        r[target] = a
    check = value[0] = memory[results[0]]
    for i in range(head[{_COORDINATES}]):
        gradient[i] = r[results[i + 1]]
        check += gradient[i]
    return 0 if math.isfinite(check) else 3
"""


def _interpreter(operations: list[Operation]) -> Any:
    branches = []
    for k, op in enumerate(operations):
        args = [f"({x} != 0.0)" if i < op.conditions else x for i, x in enumerate("abc")]
        text = str(op.compiled).format(*args)
        branches.append(f"        {'elif' if k else 'if'} op == {k + _FIRST_OPERATION}:")
        branches.append(f"            a = {f'1.0 if {text} else 0.0' if op.boolean else text}")
    return compile_function(_INTERPRETER.format(branches="\n".join(branches)), _SIGNATURE)


class _Tape:
    """Instructions (op, target, three arguments) on numbered registers, coordinates first."""

    def __init__(self, coordinates: tuple[Expr, ...], operations: list[Operation]):
        self.codes = {op: k + _FIRST_OPERATION for k, op in enumerate(operations)}
        self.register = {node: k for k, node in enumerate(coordinates)}
        self.initial = [0.0] * len(coordinates)
        self.pieces: list[np.ndarray] = []

    def reserve(self, count: int) -> np.ndarray:
        self.initial += [0.0] * count
        return np.arange(len(self.initial) - count, len(self.initial))

    def emit(self, *fields: Any) -> None:
        padded = np.broadcast_arrays(*fields, *[0] * (_WIDTH - len(fields)))
        self.pieces.append(np.stack(padded, axis=-1).reshape(-1, _WIDTH))

    def compute(self, outputs: tuple[Expr, ...]) -> np.ndarray:
        rows = []
        for node in ordered(outputs, self.register.__contains__):
            if node not in self.register:
                self.register[node] = len(self.initial)
                self.initial.append(0.0 if node.args else node.value)
                if node.args:
                    args = [*(self.register[arg] for arg in node.args), 0, 0][:3]
                    rows.append([self.codes[node.op], self.register[node], *args])
        self.pieces.append(np.array(rows, np.int64).reshape(-1, _WIDTH))
        return np.array([self.register[node] for node in outputs], np.int64)


class NativeGradient:
    """``int f(size, *point, *gradient, *value, *context)``, at `address`; 0 means finite.

    The function and its `context` are valid while this object lives, in any number of threads.
    """

    address: int
    context: np.ndarray

    def __init__(self, function: Composite):
        self._function = function
        outer = function.outer
        own = [part.form.derivatives(1).kernel for part in function.sums]
        kernels = list(map(for_c, own))
        compilable = outer.values.compilable and outer.first.compilable
        compilable &= all(kernel.compilable for kernel in kernels)
        rows = (part.blocks.columns.shape[1] for part in function.sums)
        work = sum(kernel.cost * count for kernel, count in zip(kernels, rows, strict=True))
        self.is_costly = not compilable or kernels != own or work > _COSTLY
        if compilable:
            self._write_tape(kernels)
        else:
            self._call_back()

    def _write_tape(self, kernels: list[Kernel]) -> None:
        function, outer = self._function, self._function.outer
        used = {
            node.op for node in ordered(outer.values.outputs + outer.first.outputs) if node.args
        }
        operations = [*_USUAL, *sorted(used - set(_USUAL), key=lambda op: op.name)]
        tape = _Tape(outer.coordinates, operations)
        values = tape.compute(outer.values.outputs)
        totals = tape.reserve(len(values))  # the value, then the weights
        tape.emit(_COPY, totals[0], values[0])
        self._tasks = [
            kernel.task(part.blocks, 0, part.blocks.count)
            for kernel, part in zip(kernels, function.sums, strict=True)
        ]
        for k, (part, span) in enumerate(zip(function.sums, function.spans, strict=True)):
            slots = tape.reserve(part.sources.size + 1)
            tape.emit(_COPY, slots[:-1], values[1:][span][part.sources.ravel()])
            targets = np.append(totals[0], totals[1:][span])[part.targets(1)]
            sums = tape.reserve(len(targets))
            tape.emit(_CALL, sums[0], kernels[k].address(), self._tasks[k].ctypes.data, slots[0])
            tape.emit(tape.codes[ops.ADD], targets, targets, sums)
        tape.register.update(zip(outer.weights, totals[1:].tolist(), strict=True))
        results = np.append(totals[0], tape.compute(outer.first.outputs)).astype(np.int64)
        code, initial = np.concatenate(tape.pieces).astype(np.int64), np.array(tape.initial)
        self._owned: Any = (code, initial, results)
        head = [code.ctypes.data, len(code), initial.ctypes.data, len(initial)]
        self.context = np.array([*head, results.ctypes.data, outer.size], np.int64)
        self.address = _interpreter(operations).address

    def _call_back(self) -> None:
        function, floats = self._function, ctypes.POINTER(ctypes.c_double)

        @ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, floats, floats, floats, ctypes.c_void_p)
        def call(size: int, point: Any, gradient: Any, value: Any, context: Any) -> int:
            try:
                value[0], slope = function(np.array(point[:size]), 1)
            except BaseException:  # it cannot pass through C; a negative status stops the caller
                return -1
            np.ctypeslib.as_array(gradient, (size,))[:] = slope
            return 0 if np.isfinite(value[0] + slope.sum()) else 3

        self._owned = call
        self.context = np.zeros(1, np.int64)
        self.address = ctypes.cast(call, ctypes.c_void_p).value or 0
