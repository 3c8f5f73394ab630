#!/usr/bin/env bash
# sbatch scripts/slurm.sbatch +recipe=agon [KEY=VALUE...]
# Submit it from a folder that all nodes see, with the Python environment active. The same command resumes.
#SBATCH --job-name=verl-arena
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=12:00:00
# Ten minutes before the limit, this shell alone is signalled. Ray stays up while the checkpoint is written.
#SBATCH --signal=B:TERM@600
set -eu

gpus=${SLURM_GPUS_PER_NODE##*:}
# With statistics off, `ray start` would still report that they are off.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=nowhere

# start_ray NODE ADDRESS [OPTION...]
start_ray() {
    # A run reserves 3 of Ray's CPUs a GPU, and 2 more. They are counters, so a node may name more than it has.
    local cpus=$((3 * gpus + 6 > ${SLURM_CPUS_ON_NODE:-0} ? 3 * gpus + 6 : SLURM_CPUS_ON_NODE))
    # Slurm sets AMD's variable beside NVIDIA's in every step, and verl's worker raises at that.
    srun --nodes=1 --ntasks=1 --nodelist="$1" env -u ROCR_VISIBLE_DEVICES \
        ray start --block --node-ip-address="$2" --num-gpus="$gpus" --num-cpus="$cpus" "${@:3}" &
}

address_of() {
    local name
    name=$(scontrol show node "$1" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
    python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "$name"
}

if [ "$SLURM_NNODES" -gt 1 ]; then
    # Ray admits only processes that hold the cluster's token. srun hands this job's own to every node.
    RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
    export RAY_AUTH_MODE=token RAY_AUTH_TOKEN

    mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
    head=$(address_of "${nodes[0]}")
    port=$((20000 + SLURM_JOB_ID % 10000))
    export RAY_ADDRESS=$head:$port

    start_ray "${nodes[0]}" "$head" --head --port="$port" --include-dashboard=false
    until ray health-check --address="$RAY_ADDRESS" 2>/dev/null; do
        if ! kill -0 $! 2>/dev/null || [ $SECONDS -gt 300 ]; then
            echo "Ray's head did not start on ${nodes[0]}." >&2
            exit 1
        fi
        sleep 2
    done
    # The run waits for these, and says what it lacks.
    for node in "${nodes[@]:1}"; do
        address=$(address_of "$node")
        start_ray "$node" "$address" --address="$RAY_ADDRESS"
    done
fi

exec python -m verl.trainer.main_ppo hardware=gpu trainer.nnodes="$SLURM_NNODES" trainer.n_gpus_per_node="$gpus" "$@"
