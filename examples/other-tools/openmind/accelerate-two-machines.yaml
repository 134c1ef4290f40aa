compute_environment: LOCAL_MACHINE
distributed_type: MEGATRON_LM
num_machines: 2
num_processes: 4
machine_rank: 0  # on the other machine, add --machine_rank 1
main_process_ip: machine-0.example
main_process_port: 29500
