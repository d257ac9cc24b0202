# One process per GPU: set the process count with --num_processes. For several machines, also set
# --num_machines, --machine_rank and --main_process_ip, and use a work_dir on shared storage.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: all
num_machines: 1
num_processes: -1
use_cpu: false
