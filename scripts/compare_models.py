"""On ICU-Sepsis, compare the neural model with a smoothed tabular one. Prints a Markdown table."""

import argparse
import itertools

import torch

import orl_torch as orl
from orl_torch.experiment import train

WEIGHTS = (1, 3, 10, 30, 100, 300, 1000)


def smoothed(log, pair_weight, state_weight):
    """Each pair's row shrunk toward its state's, and that toward add-one overall shares."""
    states, actions = len(log.state_labels), len(log.action_labels)
    counts = torch.zeros(states, actions, states, dtype=torch.float64)
    counts.index_put_((log.state, log.action, log.next_state), counts.new_ones(()), accumulate=True)
    prior = (counts.sum((0, 1)) + 1) / (len(log) + states)
    for rows, weight in ((counts.sum(1, keepdim=True), state_weight), (counts, pair_weight)):
        prior = (rows + weight * prior) / (rows.sum(-1, keepdim=True) + weight)
    return prior


def nll(table, log):
    return -table[log.state, log.action, log.next_state].log().mean().item()


def tabular(env, log, seed):
    """Like the neural model, tuned on a tenth of the episodes."""
    held = log.episode % 10 == 0
    fitted, watched = log.select(~held), log.select(held)
    grid = itertools.product(WEIGHTS, repeat=2)
    return smoothed(log, *min(grid, key=lambda weights: nll(smoothed(fitted, *weights), watched)))


def neural(env, log, seed):
    torch.manual_seed(seed)
    features = orl.MLP(env.features.shape[1], env.mdp.actions, anchors=16)
    model = orl.AnchorModel(features, env.mdp.states, state_features=env.features)
    return train(model, log, seed=seed).kernel().to_dense().detach()


def true_value(true, table):
    """Of the policy planned in `table`, over all actions, knowing that survival pays 1."""
    known = {"terminal": true.terminal, "transition_rewards": true.transition_rewards}
    return orl.evaluate(true, orl.plan(orl.MDP(table, None, true.horizon, **known)).policy).value


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=5, help="how many logs of each size")
    seeds = range(parser.parse_args().logs)
    env = orl.envs.icu_sepsis(horizon=50)
    test = orl.sample(env.mdp, env.behavior, 20_000, seed=10**6)
    print("| Episodes | Model | Held-out NLL | True value of its plan |\n|---|---|---|---|")
    for episodes, fit in itertools.product((1_000, 10_000), (tabular, neural)):
        tables = (fit(env, orl.sample(env.mdp, env.behavior, episodes, s), s) for s in seeds)
        scores = torch.tensor([[nll(t, test), true_value(env.mdp, t)] for t in tables])
        cells = [f"{x.mean():.3f} ± {x.std() / len(x) ** 0.5:.3f}" for x in scores.T]
        print(f"| {episodes:,} | {fit.__name__} | {' | '.join(cells)} |", flush=True)
