#!/bin/bash
# sbatch tools/train.sbatch RUN_FOLDER CONFIG [key=value ...]: trains under Slurm, in as many jobs as it takes.
# Options given to sbatch replace these. The ranks are signalled five minutes before the time is up, and save.
#SBATCH --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 --cpus-per-task=12
#SBATCH --time=04:00:00 --signal=USR1@300 --requeue --open-mode=append
run=$1

rm -f "$run/interrupted"
srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" tessera train "${@:2}" "output=$run"
status=$?
# The status cannot tell: after the first rank's 75, srun signals the others, and may report that instead.
if [[ -e $run/interrupted ]]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
