"""The uniform errors of [T], the global error of [S] against H, and both on the hard instances.

A series follows the lower end of its bracket, which a policy attains. The series that ends in
`_ceiling` follows the upper end, which is proved.
"""

from functools import partial

from orl_torch import envs, theory
from orl_torch.experiment.reproduce.instances import Logs, at_worst_tau, each, value_lost
from orl_torch.experiment.reproduce.series import Point, record, record_ends
from orl_torch.experiment.reproduce.sticky import sticky_bandits
from orl_torch.mdp import MDP
from orl_torch.metrics.brackets import global_bracket, local_bracket
from orl_torch.metrics.comparison import Comparison
from orl_torch.planning import evaluate


def per_step_global(
    horizon: int, episodes: int, bandits: int, actions: int, budget: float, repeats: int, seed: int
) -> Point:
    """[T] Theorems 3.1 and 3.3, on the sticky bandits and on the two-state MDP of [T] I.

    Beside them is Lemma 3.2: |v^ - v| of one policy, the uniform one, on the sticky bandits.
    """
    sticky = sticky_bandits(horizon, bandits, actions)
    logs = Logs(episodes, repeats, seed, per_step=True)
    return (
        _global("sticky", sticky, logs, budget)
        | _global("two_state", envs.two_state(horizon), logs, budget)
        | _fixed_policy(sticky, logs)
    )


def per_step_local(
    horizon: int,
    episodes: int,
    bandits: int,
    actions: int,
    tau: float,
    budget: float,
    repeats: int,
    seed: int,
) -> Point:
    """[T] Theorem 3.4, on the sticky bandits and on the two-state MDP of [T] I.

    With tied arms every policy is nearly optimal. An edge `tau` leaves the poor ones out.
    """
    tied = sticky_bandits(horizon, bandits, actions)
    edged = sticky_bandits(horizon, bandits, actions, tau)
    logs = Logs(episodes, repeats, seed, per_step=True)
    return (
        _local("sticky", tied, logs, budget)
        | _local("sticky_edge", edged, logs, budget)
        | _local("two_state", envs.two_state(horizon), logs, budget)
    )


def pooled_global(
    horizon: int, episodes: int, bandits: int, actions: int, budget: float, repeats: int, seed: int
) -> Point:
    """[S] Theorem 3.1, on the sticky bandits and on a random MDP of their size."""
    sticky = sticky_bandits(horizon, bandits, actions)
    random = envs.random_mdp(horizon, sticky.mdp.states, actions)
    logs = Logs(episodes, repeats, seed, per_step=False)
    return _global("global", sticky, logs, budget) | _global("global_random", random, logs, budget)


def hard(
    horizon: int, episodes: int, per_step: bool, tau: float, budget: float, repeats: int, seed: int
) -> Point:
    """The errors of the `per_step` estimate on `hard_per_step`, or else those of the pooled
    estimate on `hard_stationary`.

    The uniform errors are at the edge `tau`. The suboptimality is at the worst edge.
    """
    instance = partial(envs.hard_per_step if per_step else envs.hard_stationary, horizon)
    env = instance(tau=tau)
    logs = Logs(episodes, repeats, seed, per_step)

    def lost(tau: float, seed: int) -> list[float]:
        edged = instance(tau=tau)
        return value_lost(edged.mdp, logs._replace(seed=seed).fit(edged)).tolist()

    visits = logs.visits(env)  # the thinnest pair's does not move with tau
    rate = partial(theory.suboptimality_rate, horizon, per_step=per_step, states=env.mdp.states)
    worst = at_worst_tau(lost, visits, seed)
    return (
        _global("global", env, logs, budget)
        | _local("local", env, logs, budget)
        | record({"suboptimality": worst}, visits, {"suboptimality": rate})
    )


def _global(name: str, env: envs.Environment, logs: Logs, budget: float) -> Point:
    true = env.mdp
    # A deterministic policy attains the supremum, so [T] 3.3 covers the class of [T] 3.1 too.
    theorem = theory.global_upper_rate if logs.per_step else theory.global_lower_rate
    rate = partial(theorem, true.finite_horizon, true.states)
    brackets = (global_bracket(_from_starts(true, fit), budget) for fit in each(logs.fit(env)))
    return record_ends(name, brackets, logs.visits(env), rate)


def _local(name: str, env: envs.Environment, logs: Logs, budget: float) -> Point:
    true = env.mdp
    horizon = true.finite_horizon
    radius = theory.local_radius(horizon, true.states, logs.per_step)
    rate = partial(theory.local_rate, horizon, per_step=logs.per_step, states=true.states)
    pairs = (_from_starts(true, fit) for fit in each(logs.fit(env)))
    brackets = (local_bracket(pair, radius, budget) for pair in pairs)
    return record_ends(name, brackets, logs.visits(env), rate)


def _fixed_policy(env: envs.Environment, logs: Logs) -> Point:
    true = env.mdp
    policy = envs.logging_policy(env)
    error = evaluate(logs.fit(env), policy).value - evaluate(true, policy).value
    rate = partial(theory.pointwise_rate, true.finite_horizon, true.states, true.actions)
    return record({"fixed_policy": error.abs().tolist()}, logs.visits(env), {"fixed_policy": rate})


def _from_starts(true: MDP, fitted: MDP) -> Comparison:
    """The two MDPs, with errors in Q_1 taken only in the states where an episode can start.

    The other states have no data at the first step. The per-step estimate gives them zero, so
    their error would not fall with n.
    """
    starts = (true.initial > 0).unsqueeze(-1)
    return Comparison(true, fitted, starts.expand(-1, true.actions))
