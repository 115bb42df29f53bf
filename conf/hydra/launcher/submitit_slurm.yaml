# hydra/launcher=submitit_slurm: each round of a sweep is a job array. Set a key as hydra.launcher.partition=gpu.
_target_: hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher
name: pet  # Jobs have this name in squeue.
partition: null  # Jobs go to this Slurm partition. Here and in the other keys, null is the cluster's default.
account: null
qos: null
constraint: null
exclude: null
comment: null
gpus_per_node: null  # Each job gets this many GPUs per node; gres or gpus_per_task can ask for them instead.
gres: null
gpus_per_task: null
cpus_per_task: null
cpus_per_gpu: null
mem_gb: null
mem_per_cpu: null
mem_per_gpu: null
nodes: 1  # Each job gets this many nodes. Several Slurm tasks become the processes of one job, as under torchrun.
tasks_per_node: 1
array_parallelism: 256  # At most this many jobs run at a time.
timeout_min: 60  # This is Slurm's time limit in minutes; a longer job saves a checkpoint, is requeued and resumes.
signal_delay_s: 120  # A job saves its checkpoint this many seconds before the time limit.
max_num_timeout: 100  # A job may be requeued at its time limit this many times.
setup: null  # These shell commands run before each job, such as ["module load gcc"].
additional_parameters:  # These further options are passed to sbatch.
  requeue: true
submitit_folder: ${hydra.sweep.dir}/.submitit/%j  # Slurm's logs go to this folder.
stderr_to_stdout: true
