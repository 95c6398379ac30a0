"""The multi-task solver at the paper's size, against MALSAR's algorithm and its own methods in NumPy."""

import sys
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np

from benchmarks import harness
from benchmarks.baselines.solver import Arrays, compute_certificate, solve_admm, solve_fista, solve_malsar
from benchmarks.harness import Row, make_row, measure_interleaved, measure_seconds
from benchmarks.solver_problem import make_problem
from jaxcount import configure_process, solve_rmtl

ALPHA = 10
BETA = 30


def measure_admm(features: Arrays, counts: Arrays, malsar_step_count: int) -> Iterator[Row]:
    solutions = {}

    def run_jaxcount() -> None:
        solution = solve_rmtl(features, counts, ALPHA, BETA, "admm")
        solutions["jaxcount"] = solution.low_rank, solution.sparse

    def run_numpy() -> None:
        low_rank = solve_admm(features, counts, ALPHA)
        solutions["numpy"] = low_rank, np.zeros_like(low_rank)

    def run_malsar() -> None:
        solutions["malsar"] = solve_malsar(features, counts, ALPHA, BETA, malsar_step_count)

    cold_seconds = measure_seconds(run_jaxcount)
    best_seconds = measure_interleaved({"jaxcount": run_jaxcount, "numpy": run_numpy}, 3)
    warm_seconds = best_seconds["jaxcount"]
    malsar_seconds = measure_seconds(run_malsar)
    gaps = {name: compute_certificate(features, counts, *blocks, ALPHA, BETA)[1] for name, blocks in solutions.items()}

    malsar_name = f"MALSAR's {malsar_step_count} steps, NumPy float64"
    malsar_gaps = {"gap": gaps["jaxcount"], "peer_gap": gaps["malsar"]}
    numpy_gaps = {"gap": gaps["jaxcount"], "peer_gap": gaps["numpy"]}
    compile_seconds = cold_seconds - warm_seconds
    yield make_row(
        "ADMM, with compilation",
        cold_seconds,
        malsar_name,
        malsar_seconds,
        compile_seconds=compile_seconds,
        **malsar_gaps,
    )
    yield make_row("ADMM, compiled", warm_seconds, malsar_name, malsar_seconds, **malsar_gaps)
    yield make_row(
        "ADMM, compiled, beside itself", warm_seconds, "ADMM, NumPy float32", best_seconds["numpy"], **numpy_gaps
    )


def measure_fista(features: Arrays, counts: Arrays, step_count: int) -> Row:
    workloads = {
        "jaxcount": lambda: solve_rmtl(features, counts, ALPHA, BETA, "proximal", max_steps=step_count, tolerance=0),
        "numpy": lambda: solve_fista(features, counts, ALPHA, step_count),
    }
    cold_seconds = measure_seconds(workloads["jaxcount"])
    best_seconds = measure_interleaved(workloads, 2)
    return make_row(
        "proximal, one step",
        best_seconds["jaxcount"] / step_count,
        "the same step, NumPy float32",
        best_seconds["numpy"] / step_count,
        compile_seconds=cold_seconds - best_seconds["jaxcount"],
    )


def measure_solver(small: bool) -> Iterator[Row]:
    features, counts = make_problem(8, 2, (9, 12)) if small else make_problem()
    yield from measure_admm(features, counts, malsar_step_count=20 if small else 1500)
    yield measure_fista(features, counts, step_count=20 if small else 100)


if __name__ == "__main__":
    arguments = harness.make_parser(__doc__).parse_args()
    configure_process()
    harness.disable_compilation_cache()
    harness.print_rows(measure_solver(arguments.small), arguments.json)
