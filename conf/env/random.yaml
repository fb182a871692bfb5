_target_: orl_torch.envs.random_mdp
states: 20
actions: 4
successors: null  # every state
concentration: 1.0
per_step: false
seed: 0  # of the MDP; the top-level seed draws the log
