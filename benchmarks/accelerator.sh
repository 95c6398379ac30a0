#!/bin/sh
# Runs the device-dependent tests and benchmarks from the source tree, offline, within ten minutes.
cd "$(dirname "$0")/.."
export XLA_PYTHON_CLIENT_PREALLOCATE=false
timeout 120 python -m pytest -q -n 4 tests/integration/test_ops_parity.py tests/integration/test_fast_*.py \
  tests/integration/test_bundled_models.py
# Compilation dominates, so the networks compile in parallel. A lock serialises their timings.
for network in csrnet two-stream-csrnet mmcnn light; do
  timeout 400 python benchmarks/networks.py --networks $network &
done
wait
timeout 80 python benchmarks/mtl_solver.py
