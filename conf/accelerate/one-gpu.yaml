# accelerate launch --config_file conf/accelerate/one-gpu.yaml jobs/train_reader.py CONFIG
# Mixed precision is controlled by the `reader.precision` setting.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_machines: 1
num_processes: 1
use_cpu: false
