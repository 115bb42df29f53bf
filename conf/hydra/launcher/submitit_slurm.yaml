# hydra/launcher=submitit_slurm: each round of a sweep is a job array. Set a key as hydra.launcher.partition=gpu.
_target_: hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher
name: pet  # in squeue
partition: null  # null is the cluster's default, as for the other keys
account: null
qos: null
constraint: null
exclude: null
comment: null
gpus_per_node: null  # of each job; or ask for them with gres or gpus_per_task
gres: null
gpus_per_task: null
cpus_per_task: null
cpus_per_gpu: null
mem_gb: null
mem_per_cpu: null
mem_per_gpu: null
nodes: 1  # with more tasks than one, they are the processes of one job, as under torchrun
tasks_per_node: 1
array_parallelism: 256  # the most jobs that run at a time
timeout_min: 60  # Slurm's time limit; a longer job saves, is requeued and resumes
signal_delay_s: 120  # how long before that limit it saves
max_num_timeout: 100  # how often it may do so
setup: null  # shell commands to run first, such as ["module load gcc"]
additional_parameters:  # any other option of sbatch
  requeue: true
submitit_folder: ${hydra.sweep.dir}/.submitit/%j  # Slurm's logs
stderr_to_stdout: true
