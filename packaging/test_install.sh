#!/bin/bash
# Installs traindiff as a user would, each way into a new environment outside the checkout, and tries it there.
set -euo pipefail
. packaging/conda.sh
. packaging/releases.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# try NAME PYTHON_VERSION WITH_PYTORCH PIP_ARGUMENT...
try() {
  local environment=$scratch/$1 version=$2 with_pytorch=$3
  shift 3
  echo "== Python $version: pip install $*"
  # conda-forge's PyTorch finds its libraries only from its own Python.
  local python=$WORK/python-$version
  [ -z "$with_pytorch" ] || python=$pytorch
  "$python/bin/python" -m venv "$environment"
  (cd "$scratch" && "$environment/bin/pip" install --quiet "$@")
  "$WORK/tools/bin/python" packaging/try_installation.py "$environment" $with_pytorch
}

for version in $OLDEST_PYTHON $PYTHON_OF_NEWEST $NEWEST_PYTHON; do packaging/wheel.sh "$version"; done
pytorch_environment "$NEWEST" "$PYTHON_OF_NEWEST"
pytorch_packages=$pytorch/lib/python$PYTHON_OF_NEWEST/site-packages

try oldest "$OLDEST_PYTHON" "" --no-index "$(wheel_for "$OLDEST_PYTHON")"
try newest "$NEWEST_PYTHON" "" --no-index "$(wheel_for "$NEWEST_PYTHON")"
try wheel "$PYTHON_OF_NEWEST" "$pytorch_packages" --no-index "$(wheel_for "$PYTHON_OF_NEWEST")"
# This builds the last commit, with the system's compiler and libraries.
try git "$PYTHON_OF_NEWEST" "$pytorch_packages" "git+file://$PWD@$(git rev-parse HEAD)"
