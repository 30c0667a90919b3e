"""Expressions as C functions, handed straight to LLVM. Importing this module imports Numba.

Straight-line code needs none of Numba's analysis, which takes about fifty times as long as LLVM
does. So thousands of sensitivity equations compile in less than a second, and need no cache.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import llvmlite.binding as llvm
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from pmnl.backend import operations as ops
from pmnl.backend.expressions import Expr, ordered
from pmnl.backend.jit import compile_function

# Which of a function's three arguments points to a number, and how many words further it lies.
Place = tuple[int, int]

# Past this many statements, optimising takes longer than it is likely to save.
_MOST_OPTIMISED = 20_000
_NANOSECONDS = {"\n": 0.08, " fdiv ": 2.0, " call ": 8.0}
_INSTRUCTIONS = {
    ops.ADD: "fadd double {0}, {1}",
    ops.SUBTRACT: "fsub double {0}, {1}",
    ops.MULTIPLY: "fmul double {0}, {1}",
    ops.DIVIDE: "fdiv double {0}, {1}",
    ops.NEGATE: "fneg double {0}",
    ops.SQUARE: "fmul double {0}, {0}",
    ops.LESS: "fcmp olt double {0}, {1}",
    ops.LESS_EQUAL: "fcmp ole double {0}, {1}",
    ops.EQUAL: "fcmp oeq double {0}, {1}",
    ops.NOT_EQUAL: "fcmp une double {0}, {1}",
    ops.AND: "and i1 {0}, {1}",
    ops.OR: "or i1 {0}, {1}",
    ops.NOT: "xor i1 {0}, true",
    ops.NUMBER: "uitofp i1 {0} to double",
    ops.SWITCH: "select i1 {0}, double {1}, double {2}",
    ops.CHECK: "select i1 {0}, double {1}, double {2}",
}
_BUILT_IN = {name: name for name in ("sqrt", "exp", "log", "sin", "cos", "floor")}
_BUILT_IN |= {"abs": "fabs", "power": "pow"}
_KEEP_FINITE = {ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.CHAIN, ops.NEGATE, ops.SQUARE, ops.NUMBER}


@dataclass(frozen=True)
class Routine:
    """``void f(a, b, c)``, which stores its `outputs`, given the places of its `inputs`.

    Inputs that are symbols are taken to be finite. A routine that is not `hot` is not optimised.
    """

    outputs: Sequence[tuple[Place, Expr]]
    inputs: Mapping[Expr, Place]
    hot: bool = True


def _literal(value: float) -> str:
    return "0x" + struct.pack(">d", value).hex().upper()


def _callee(node: Expr) -> str:
    """Any other operation is a small function that Numba compiles from its printed form."""
    if node.op.name in _BUILT_IN:
        return f"@llvm.{_BUILT_IN[node.op.name]}.f64"
    if node.op.compiled is None:
        raise NotImplementedError(f"{node.op.name} has no compiled form.")
    names = [f"a{k}" for k in range(len(node.args))]
    source = f"def kernel({', '.join(names)}):\n    return {node.op.compiled.format(*names)}\n"
    function = compile_function(source, f"float64({', '.join(['float64'] * len(names))})")
    return f"inttoptr (i64 {function.address} to ptr)"


def _product(name: str, args: list[str], finite: list[bool]) -> Iterator[str]:
    """The chain rule's product. A zero need only be looked for beside what may not be finite."""
    zeros = [x for x, other in zip(args, finite[::-1], strict=True) if not other]
    steps = [f"{name}.{k}" for k in range(len(zeros))] + [name]
    yield f"{steps[0]} = fmul double {args[0]}, {args[1]}"
    for k, zero in enumerate(zeros):
        yield f"{name}.is{k} = fcmp oeq double {zero}, 0.0"
        yield f"{steps[k + 1]} = select i1 {name}.is{k}, double 0.0, double {steps[k]}"


def _statements(routine: Routine) -> Iterator[str]:
    targets: dict[Expr, list[Place]] = {}
    for place, node in routine.outputs:
        targets.setdefault(node, []).append(place)
    names: dict[Expr, str] = {}
    finite: set[Expr] = set()
    for k, node in enumerate(ordered(targets, routine.inputs.__contains__)):
        name = names[node] = f"%v{k}"
        if node.op is ops.CONSTANT:
            names[node] = name = _literal(node.value)
            finite.add(node)
        elif node in routine.inputs:
            argument, word = routine.inputs[node]
            yield f"{name}.at = getelementptr double, ptr %a{argument}, i64 {word}"
            yield f"{name} = load double, ptr {name}.at"
            finite.update(() if node.args else (node,))
        else:
            args, known = [names[arg] for arg in node.args], [arg in finite for arg in node.args]
            if node.op.boolean or (node.op in _KEEP_FINITE and all(known)):
                finite.add(node)
            if node.op is ops.CHAIN:
                yield from _product(name, args, known)
            elif node.op in _INSTRUCTIONS:
                yield f"{name} = {_INSTRUCTIONS[node.op].format(*args)}"
            else:
                call = f"call double {_callee(node)}({', '.join(f'double {x}' for x in args)})"
                if node.op.boolean:
                    yield f"{name}.number = {call}"
                    call = f"fcmp une double {name}.number, 0.0"
                yield f"{name} = {call}"
        for j, (argument, word) in enumerate(targets.get(node, ())):
            yield f"%v{k}.to{j} = getelementptr double, ptr %a{argument}, i64 {word}"
            yield f"store double {name}, ptr %v{k}.to{j}"


def _function(name: str, routine: Routine) -> str:
    body = list(_statements(routine))
    options = "" if routine.hot and len(body) < _MOST_OPTIMISED else "noinline optnone"
    head = f"define void @{name}(ptr %a0, ptr %a1, ptr %a2) nounwind {options} {{"
    return "\n".join([head, *body, "ret void", "}"])


class MachineCode:
    """The `addresses` of compiled routines, which are valid while this object lives.

    Their `nanoseconds` are counted from their statements, for the meter of work.
    """

    def __init__(self, routines: Mapping[str, Routine]):
        text = [_function(name, routine) for name, routine in routines.items()]
        self.nanoseconds = {
            name: int(sum(cost * own.count(word) for word, cost in _NANOSECONDS.items()))
            for name, own in zip(routines, text, strict=True)
        }
        for name in _BUILT_IN.values():
            text.append(f"declare double @llvm.{name}.f64(double{', double' * (name == 'pow')})")
        with global_compiler_lock:
            # Numba's own target, which follows its settings and this processor's features.
            triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
            target = llvm.Target.from_triple(triple)
            machine = target.create_target_machine(processor, features, opt=1, jit=True)
            module = llvm.parse_assembly("\n".join(text))
            module.triple = triple
            self._engine = llvm.create_mcjit_compiler(module, machine)
            self._engine.finalize_object()
            self.addresses = {name: self._engine.get_function_address(name) for name in routines}
