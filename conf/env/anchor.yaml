_target_: orl_torch.envs.anchor_mdp
states: 500
actions: 4
anchors: 8
dimensions: 3
concentration: 0.3
seed: 0
