# Two CPU processes on this machine; --num_processes overrides the count. Accelerate's MULTI_CPU
# type needs MPI to start several processes, so this uses MULTI_GPU with every GPU hidden.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
gpu_ids: "-1,-1"
main_process_ip: 127.0.0.1
mixed_precision: "no"
