#!/usr/bin/env bash
# Runs part of the ci profile on a throw-away one-node Slurm, and checks that its rows equal those of `inline`.
# Needs root and Debian's slurm-wlm and munge. The daemons run in a network namespace that has only loopback,
# so the models must be downloaded already: the inline run, which comes first, does that.
set -euo pipefail
pga=$(cd "$(dirname "$0")/.." && pwd)/.venv/bin/pga
run=(reproduce --settings mine.ini --profile check --only question)

if [ "${1:-}" != inside ]; then
  script=$(realpath "$0")
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
  printf '[check]\nextends = ci\nmodels = EleutherAI/pythia-70m distilbert/distilgpt2\nslurm_partition = only\nslurm_cpus = 1\nslurm_memory_gb = 3\nslurm_minutes = 20\n' >mine.ini
  OMP_NUM_THREADS=1 PGA_CACHE=$scratch/inline-cache "$pga" "${run[@]}" --out inline
  unshare --net --pid --fork --mount-proc --kill-child bash "$script" inside
  cmp inline/rows/profiles.csv slurm/rows/profiles.csv
  echo "Slurm's rows equal inline's."
  exit
fi

ip link set lo up
ip address add 127.0.0.2/8 dev lo # getaddrinfo ignores 127.0.0.1 when it asks whether IPv4 is set up
node=$(hostname -s)
mkdir state spool
mungekey --create --keyfile "$PWD/munge.key"
munged --force --key-file "$PWD/munge.key" --socket "$PWD/munge.socket" --pid-file "$PWD/munge.pid" \
  --log-file "$PWD/munge.log" --seed-file "$PWD/munge.seed"
export SLURM_CONF=$PWD/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=check
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$PWD/munge.socket
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
SlurmctldLogFile=$PWD/slurmctld.log
SlurmdLogFile=$PWD/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=$node NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=only Nodes=$node Default=YES State=UP
CONF
slurmctld
slurmd
for _ in $(seq 30); do
  sinfo --noheader --format=%t | grep -q idle && break
  sleep 1
done
OMP_NUM_THREADS=1 HF_HUB_OFFLINE=1 PGA_CACHE=$PWD/slurm-cache timeout 600 "$pga" "${run[@]}" --out slurm --executor slurm ||
  { tail -n 20 ./*.log slurm/jobs/*.err; exit 1; }
