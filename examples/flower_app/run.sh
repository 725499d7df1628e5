#!/usr/bin/env bash
# Simulates the app on six nodes, with `python` and `flwr` from the PATH. Ray probes cloud metadata
# addresses and a public address as it starts, so it runs in a Linux network namespace that has
# nothing but loopback.
set -euo pipefail
cd "$(dirname "$0")"
isolated="unshare -n -p -f --mount-proc --kill-child"
[ "$(id -u)" = 0 ] || isolated="$isolated --map-root-user"
if ! $isolated ip link set lo up; then
  echo "Skipped: this needs unshare, ip, and the right to make a network namespace." >&2
  exit 77
fi
FLWR_HOME=$(mktemp -d)
trap 'rm -rf "$FLWR_HOME"' EXIT
export FLWR_HOME DIGITS_STORE="$FLWR_HOME/digits.clients" RAY_TMPDIR="$FLWR_HOME" \
  FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1 FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1 \
  RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
python make_clients.py "$DIGITS_STORE"
timeout -s KILL 280 $isolated sh -c 'ip link set lo up && flwr run . --stream --federation-config \
  "num-supernodes=6 client-resources-num-cpus=1 init-args-num-cpus=2"' 2>&1 | tee "$FLWR_HOME/log"
grep -q "Test accuracy" "$FLWR_HOME/log" # `flwr run` succeeds even if the app does not.
