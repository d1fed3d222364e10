#!/usr/bin/env bash
# Runs a command beside a one-machine Slurm with a config, a key and ports of its own.
# Needs root and Debian's munge, slurm-client, slurmctld and slurmd.
set -euo pipefail
PATH=$PATH:/usr/sbin
for program in munged slurmctld slurmd sbatch; do
  command -v $program >/dev/null ||
    { echo "No $program. Run: apt-get install munge slurm-client slurmctld slurmd" >&2; exit 1; }
done

# Slurm listens where the host's name points, so the name is localhost in here.
if [ "$(hostname)" != localhost ]; then
  exec unshare --uts bash -c 'hostname localhost && exec "$@"' bash "$0" "$@"
fi

home=$(mktemp -d)
chmod 755 "$home"
daemons=()
stop() {
  scancel --me 2>/dev/null || true
  kill "${daemons[@]}" 2>/dev/null || true
  wait
  rm -rf "$home"
}
trap stop EXIT

export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$home/munge.socket,cred_expire=5  # a requeued job waits this long
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=usual Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
CONF

(umask 077 && head -c 128 /dev/urandom >"$home/munge.key")
munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
  --pid-file="$home/munged.pid" --seed-file="$home/munge.seed" >"$home/log" 2>&1 &
daemons+=($!)
for _ in $(seq 50); do [ -S "$home/munge.socket" ] || sleep 0.1; done
mkdir "$home/state" "$home/spool"
for daemon in slurmctld slurmd; do
  $daemon -D >>"$home/log" 2>&1 &
  daemons+=($!)
done

is_up() { [ "$(timeout 5 sinfo --noheader --partition=usual --format=%t 2>/dev/null)" = idle ]; }
for _ in $(seq 30); do is_up && break || sleep 1; done
is_up || { cat "$home/log" >&2; echo "Slurm did not start." >&2; exit 1; }
"$@"
