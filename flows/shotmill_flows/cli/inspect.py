"""`shotmill inspect`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shotmill.errors import ShotmillError, located, printable
from shotmill_flows.cli.options import Backend, output, path_option

if TYPE_CHECKING:
    from shotmill.distance.search import DistanceBound
    from shotmill.problems.model import Model
    from shotmill.problems.problem import Problem
    from shotmill.sweep.inspection import Inspection

app = typer.Typer()

_NUMBERS = ["n", "k", "detectors", "faults", "code distance", "circuit distance"]


@app.command()
def inspect(
    spec: Annotated[str, typer.Argument(help="A sweep's TOML file, or the name of an example.")],
    seconds: Annotated[
        float, typer.Option(help="How long to search each problem for its distances.")
    ] = 5,
    explain: Annotated[
        bool, typer.Option("--explain", help="Say what each fault of a proof does, and where.")
    ] = False,
    circuits: Annotated[
        Path | None, path_option(metavar="FOLDER", help="Write each problem's circuit here.")
    ] = None,
    backend: Backend = "auto",
) -> None:
    """Print each problem's size, bounds on its distances, and the default decoder's stages."""
    from shotmill.sweep.inspection import Inspector
    from shotmill.sweep.problems import list_problems
    from shotmill.sweep.spec import OpenSweep
    from shotmill_flows.tables.layout import make_table, print_table

    inspector, sweep, rows = Inspector(seconds, backend), OpenSweep.from_file(spec), []
    with located(spec):
        problems = list_problems(sweep, lambda note: print(printable(note)))
    for problem, field in problems.items():
        with located(f"{spec}: {field}"):
            model = problem.build()
            written = [_write_circuit(problem, model, circuits)] if circuits else []
            found = inspector.inspect(problem, model)
        lines = (f"  {line}" for line in (*_proofs(found, explain), *written))
        print(*map(printable, (problem.name, *lines)), "", sep="\n", flush=True)
        rows.append(_row(found))
    table = make_table(_NUMBERS, rows, texts=["problem", "default decoder"])
    print_table(output(), table)


def _proofs(found: "Inspection", explain: bool) -> Iterator[str]:
    from shotmill.distance.explanation import explain_faults

    if operator := found.operator:
        paulis = " ".join(f"{operator.pauli}{qubit}" for qubit in operator.qubits)
        weight = len(operator.qubits)
        yield f"The code's distance is at most {weight}: {paulis} is a logical operator."
    if not found.model.num_observables:
        yield "It has no observables, so it has no distance."
        return
    if not len(faults := found.bound.faults):
        yield "No faults were found that flip an observable and fire no detector."
        return
    listed = " ".join(map(str, faults))
    which = f"fault {listed} flips" if len(faults) == 1 else f"faults {listed} flip"
    yield f"The circuit's distance is at most {len(faults)}: {which} an observable unseen."
    if explain:
        yield from (f"  {line}" for line in explain_faults(found.model, faults))


def _row(found: "Inspection") -> list[str]:
    problem, model = found.problem, found.model
    sizes = problem.code_size() or ("", "")
    code = _bound(found.operator.bound) if found.operator else str(problem.known_distance() or "")
    counts = f"{model.num_detectors:,}", f"{model.num_faults:,}"
    return [problem.name, found.stages, *map(str, sizes), *counts, code, _bound(found.bound)]


def _bound(bound: "DistanceBound") -> str:
    if bound.weight is None:
        return "none found"
    return str(bound.weight) if bound.is_exact else f"≤ {bound.weight}"


def _write_circuit(problem: "Problem", model: "Model", folder: Path) -> str:
    """A file of that name with other content is never replaced: it may be the user's own."""
    from shotmill.formats.atomic import write_file
    from shotmill.problems.circuit_text import exact_text

    if model.circuit is None:
        return "It has no circuit to write."
    path = folder / f"{re.sub(r'[^-+=^.,()A-Za-z0-9]+', '_', problem.name).lstrip('._')}.stim"
    content = f"{exact_text(model.circuit)}\n".encode()
    if path.exists() and path.read_bytes() != content:
        raise ShotmillError(f"{path} holds another circuit. Remove it, or name another folder.")
    write_file(path, content)
    return f"The circuit is in {path}"
