_target_: orl_torch.envs.perishable_inventory
life: 2
lead_time: 1
max_order: 10
max_demand: 100
mean_demand: 4.0
issue: lifo  # or fifo
