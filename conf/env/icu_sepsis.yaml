_target_: orl_torch.envs.icu_sepsis
