"""OpenQASM 3 text as a Qiskit circuit."""

import openqasm3
from openqasm3 import ast
from openqasm3.visitor import QASMVisitor
from qiskit import QuantumCircuit
from qiskit_qasm3_import import convert


def parse_qasm(text: str) -> QuantumCircuit:
    """As `qiskit.qasm3.loads`, which binds a gate's arguments in alphabetical order by mistake.

    So they are first renamed to sort as they were declared.
    """
    program = openqasm3.parse(text)
    for statement in program.statements:
        if isinstance(statement, ast.QuantumGateDefinition):
            names = {a.name: f"{i:06}_{a.name}" for i, a in enumerate(statement.arguments)}
            for node in (*statement.arguments, *statement.body):
                _Renamer().visit(node, names)
    return convert(program)


class _Renamer(QASMVisitor[dict[str, str]]):
    def visit_Identifier(self, node: ast.Identifier, names: dict[str, str] | None = None) -> None:
        if names:
            node.name = names.get(node.name, node.name)
