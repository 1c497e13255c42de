#!/bin/bash
# Runs a raynmt command as a Slurm job, on one node or several. Activate raynmt's environment first, or do so below.
#
#   sbatch --gpus-per-node=1 jobs/slurm.sbatch train base --out runs/first
#   sbatch --nodes=2 --gpus-per-node=4 jobs/slurm.sbatch train base parallel.replicas=8 --out runs/second
#
# Five minutes before the time limit, the run saves a checkpoint and the job requeues itself, until the run has
# finished or failed. Options given to sbatch override those below. It has run on CPUs only. See docs/cluster.md.

#SBATCH --job-name=raynmt
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# With `exec`, Slurm's warning reaches raynmt. Do not put `srun` before this line: raynmt calls it itself.
exec python -m raynmt.cluster.slurm "$@"
