#!/usr/bin/env bash
# Runs a command beside a real one-node Slurm, in a network namespace that has only loopback.
# It needs root, and Debian's slurm-wlm, munge and iproute2.
#
#     scripts/local_slurm.sh .venv/bin/pytest tests/bench/run/test_slurm.py
set -euo pipefail
if [ -z "${SEWA_LOCAL_SLURM:-}" ]; then
    SEWA_LOCAL_SLURM=1 exec unshare --net --uts "$0" "$@"
fi
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, Slurm takes IPv4 to be off

state=$(mktemp -d)
chmod 755 "$state"
export SLURM_CONF=$state/slurm.conf
cat > "$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
NodeName=localhost CPUs=2 State=UNKNOWN
PartitionName=usual Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
CONF

daemons=()
finish() {
    scancel --me || true
    kill "${daemons[@]}" 2> /dev/null || true
    wait
    rm -rf "$state"
}
trap finish EXIT
await() {
    for _ in $(seq 150); do
        "$@" && return
        sleep 0.2
    done
    cat "$state"/*.log >&2
    exit 1
}
idle() { [ "$(sinfo --noheader --partition usual --format %t 2> /dev/null)" = idle ]; }

mungekey --create --keyfile "$state/munge.key"
munged --foreground --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
    --pid-file "$state/munge.pid" --seed-file "$state/munge.seed" &> "$state/munge.log" &
daemons+=($!)
await test -S "$state/munge.socket"
for daemon in slurmctld slurmd; do
    $daemon -D &> "$state/$daemon.log" &
    daemons+=($!)
done
await idle
"$@"
