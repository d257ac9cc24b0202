#!/usr/bin/env bash
# Runs spark-submit with factmill's code shipped to the executors and the GraphFrames JARs added.
#
#   ./spark-submit.sh [spark options] jobs/<stage>.py [CONFIG] [--set key=value ...]
set -euo pipefail

venv="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)/.venv"
if ! command -v factmill >/dev/null && [[ -x "$venv/bin/factmill" ]]; then
  PATH="$venv/bin:$PATH"
fi
exec factmill submit "$@"
