#!/usr/bin/env bash
# A Ray head on this machine for `ray job submit`: on loopback, with a token, and without telemetry.
#   cluster/local.sh start [options of `ray start`]
#   cluster/local.sh stop
# Jobs see the environment that the head was started in, so export AWS_*, MLFLOW_* and RAYGEST_* first.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -x .venv/bin/ray ] && export PATH="$PWD/.venv/bin:$PATH"
export RAYGEST_HOME="${RAYGEST_HOME:-$HOME/.raygest}"
state="$HOME/.raygest/head"

running() { [ -f "$state/pid" ] && ps -o args= -p "$(cat "$state/pid")" | grep -q 'ray start --head'; }

start() {
    if running; then
        echo "A head is running already; stop it first." >&2
        exit 1
    fi
    unset RAY_ADDRESS
    export RAY_AUTH_MODE=token RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0
    # Ray's processes talk to each other over HTTP, with their token.
    no_proxy="localhost,127.0.0.1,::1,${no_proxy:-${NO_PROXY:-}}"
    export no_proxy="${no_proxy%,}" NO_PROXY="${no_proxy%,}"
    cpus= # Ray does not see a limit from SLURM or taskset. A later --num-cpus overrides this one.
    if command -v nproc >/dev/null; then
        allowed="$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)"
        [ "$allowed" = "$(nproc --all)" ] || cpus="--num-cpus=$allowed"
    fi
    ray get-auth-token --generate >/dev/null 2>&1

    # Ray probes the clouds' metadata addresses unless its home has this file. The rest of that home is yours.
    rm -rf "$state" && mkdir -p "$state/home"
    find "$HOME" -mindepth 1 -maxdepth 1 -name '.*' ! -name .raygest -exec ln -s {} "$state/home/" \;
    ln -s "$HOME/.raygest" "$state/home/"
    echo '{}' >"$state/home/ray_bootstrap_config.yaml"

    set -m # A head that fails ends its whole process group, which must not be the caller's.
    HOME="$state/home" nohup ray start --head --block $cpus ${1+"$@"} >"$state/log" 2>&1 </dev/null &
    set +m
    echo $! >"$state/pid"
    until grep -q 'Ray runtime started' "$state/log"; do
        if ! kill -0 $! 2>/dev/null; then
            cat "$state/log" >&2
            exit 1
        fi
        sleep 0.3
    done
    echo "The head is up. With the environment active, run: ray job submit jobs/louo.py"
}

stop() {
    if running; then
        kill "$(cat "$state/pid")"
        while running; do sleep 0.3; done
    fi
    rm -f "$state/pid"
}

case "${1:-}" in
start) shift && start ${1+"$@"} ;;
stop) stop ;;
*)
    echo "usage: $0 start [options of ray start] | stop" >&2
    exit 2
    ;;
esac
