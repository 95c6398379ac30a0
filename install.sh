#!/bin/sh
# Installs uv into .uv, and jaxcount into .venv. Arguments go to `uv pip install`: --group test, --extra cuda.
set -eu
cd "$(dirname "$0")"
[ -x .uv/bin/uv ] || { python3 -m venv .uv && .uv/bin/pip install -q uv; }
.uv/bin/uv venv -q --allow-existing
# Not `uv sync`: that resolves every extra for every platform, so it needs an index with the TPU libraries.
.uv/bin/uv pip install -q --compile-bytecode --python .venv -e . -r pyproject.toml "$@"
