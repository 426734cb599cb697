"""Executors: who calls a job. Local processes and Slurm differ in nothing else."""
