defaults:
  - env: random
  - model: tabular
  - loss: likelihood
  - learner: auto
  - estimator: auto
  - optimizer: auto
  - scheduler: none
  - callbacks: []
  - logger: []
  - _self_
  - experiment: null
  - launcher: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

horizon: auto        # the environment's own, or the log's longest episode;
                     # with env=, null is no last step
discount: null       # the environment's own, or 1
seed: 0
points: 8            # how many sizes of the log are measured; each doubles the one before
rewards: null        # a table of tasks: [task], [step], state, action, reward
features: null       # a table for model=neural or anchor: state, [action], numeric columns
encoding: null       # of text files; detected if null
target: null         # a policy to value: [task], [step], state, action, [probability];
                     # or a function such as my_file.rule, a run's folder or a column of the log;
                     # with env=, also optimal, behavior or uniform. [a.csv,b.csv] compares them
interval: asymptotic # or finite_sample
reward_range: null   # [lowest, highest] for one step, if known
radius: false        # estimate from the log alone how far the counts can be off, for any policy
min_rows: null       # with radius: also for the policies that keep to pairs with this many rows
eps_opt: null        # the near-optimal class, for the radius and the local error; for that error,
                     # null is the papers' limit
design:              # which data to collect next
  episodes: null     # with log=, write design.csv for this many; with env=, those of a round
  floor: null        # with log=, the least that its policy may be worth
  for_tasks: false   # for the run's own rewards or tasks, and not for the uniform error

# With env=
episodes: 1000
behavior: auto       # auto, uniform, epsilon_greedy, own or designed
epsilon: 0.3         # with epsilon_greedy
propensities: false  # whether the log records the behavior policy's chances
estimate_rewards: false
tasks: 32            # random rewards for the task-agnostic gap, unless rewards= is given
brackets: true       # the uniform errors and the reward-free gap, which take most of the time
budget: 1.0e+10      # operations for each search
metrics: {}          # NAME: {_target_: a function of the true and the fitted MDP}

# With log=
log: null            # a file or a folder, or [a.csv,b.csv]
columns:             # the file's own column names
  episode: null
  step: null
  state: null
  observation: null  # in place of a state: measurements, as [age,weight,smoker]
  action: null
  reward: null
  next_state: null
  next_observation: null
  terminated: null
  truncated: null
  propensity: null   # the chance that the logger gave to the action that it took
  group: null        # such as the person, if one has several episodes
  control: null      # columns to adjust for and never act on, such as [site,day]
ends: null           # terminated or truncated: what a last row means if nothing else says
terminal_states: []
spellings: null      # merge or keep, for labels like Wait and wait, or 1 and 1.0
order: null          # rows or steps: what gives the order, where the two could disagree
reused_ids: null     # split or join: whether an id that comes back is a new episode
sheet: null          # of a workbook; or [first,second]
pretreatment: null   # [columns] that were recorded before the decision, though they may not look it
allowed: null        # a table of the actions that may be taken: [step], state, action, [allowed]

fit:                 # null is what suits the model
  optimizer: null    # multiplicative, or adam on logits
  learning_rate: 0.003
  logit_learning_rate: 0.03
  batch_size: null   # distinct transitions
  held_out: null     # the share of episodes that decides when to stop
  patience: 10       # epochs without a gain; null never stops early
  use_counts: null   # whether a network is the prior of the counts; null: only under the likelihood

callbacks: {}
logger: {}
trainer:             # add any other argument of Lightning's Trainer with a plus
  accelerator: auto  # a GPU for a job large enough to gain from it; or cpu, cuda
  devices: 1
  max_epochs: null
  max_time: null     # of each fit, as DD:HH:MM:SS
  gradient_clip_val: null
  precision: null    # float64; or 32-true, bf16-mixed and the like

hydra:
  output_subdir: null
  callbacks:
    sweep:
      _target_: orl_torch.experiment.cli.command.Sweep
  job:
    chdir: false
  run:
    dir: runs/${oc.env:ORL_RUN_NAME,${now:%Y-%m-%d_%H-%M-%S_%f}}
  sweep:
    dir: runs/${oc.env:ORL_RUN_NAME,${now:%Y-%m-%d_%H-%M-%S_%f}}
    subdir: ${hydra.job.num}
  help:
    template: |
      orl: fit a transition model, plan in it, and log its errors to TensorBoard.

        orl env=icu_sepsis episodes=10000 horizon=50     a known MDP: measure the errors
        orl log=visits.csv columns.state=stage           your own log: write policy.csv
        orl log=visits.csv 'columns.observation=[age,bmi]'   the same from raw measurements
        orl --multirun seed=0,1,2 episodes=100,1000      a sweep, with summary.csv and figures
        orl experiment=estimators                        a ready sweep

      Choices:
      $APP_CONFIG_GROUPS
      Settings, each changed with key=value:
      $CONFIG
