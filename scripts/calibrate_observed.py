"""Learning and valuing from raw measurements, against simulation and plain fitted Q iteration.

scripts/calibrate_observed.py [--logs 10] [--first-seed 0] [WORLD ...]
"""

import argparse
import time
from dataclasses import replace

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

import orl_torch as orl

from simulators import WORLDS


def plain_trees(log, horizon):
    """The textbook baseline: one model for each step and action, on all rows if steps are many."""
    x, columns = log.observations.values.numpy(), [one.name for one in log.observations.columns]
    action, reward, goes_on = log.action.numpy(), log.reward.numpy(), log.next_state.numpy() >= 0
    models, later = {}, np.zeros(len(log))
    for step in reversed(range(horizon)):
        rows = (log.step == step if horizon <= 3 else ~log.truncated).numpy()
        target = reward + goes_on * later[log.next_state]
        models[step] = [
            HistGradientBoostingRegressor(max_iter=60, max_depth=4, early_stopping=False).fit(
                x[rows & (action == a)], target[rows & (action == a)]
            )
            for a in range(len(log.action_labels))
        ]
        later = np.max([model.predict(x) for model in models[step]], 0)

    def act(rows, step):
        seen = np.column_stack([rows[name] for name in columns])
        return np.array(log.action_labels)[np.argmax([m.predict(seen) for m in models[step]], 0)]

    return act


def one_log(world, episodes, rule, seed, today, rule_value):
    log, began = world.sample(episodes, seed), time.perf_counter()
    learned = orl.learn(log, world.horizon)
    seconds, given = time.perf_counter() - began, orl.estimate(log, rule, world.horizon)
    gain, found = world.value(learned).value - today, learned.estimate
    critics = getattr(learned.policy, "critics", ())
    if len(critics) == 2:
        trees, anchors = (replace(learned.policy, critics=(x,)) for x in critics)
    else:
        trees, anchors = (x.policy(log, world.horizon) for x in orl.learners.Blend().members)
    return {
        "plain trees": world.value(plain_trees(log, world.horizon)).value - today,
        "default": gain,
        "fitted_q": world.value(trees).value - today,
        "anchors": world.value(anchors).value - today,
        "covered": found.lower <= gain + today <= found.upper,
        "width": found.upper - found.lower,
        "better": learned.better,
        "overclaims": learned.improvement.lower > gain,
        "rule covered": given.lower <= rule_value <= given.upper,
        "rule width": given.upper - given.lower,
        "seconds": seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=list(WORLDS))
    parser.add_argument("--logs", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    given = parser.parse_args()
    for i, name in enumerate(given.worlds):
        world, episodes, rule = WORLDS[name]()
        truths = world.value().value, world.value(rule, episodes=100_000).value
        seeds = range(given.first_seed, given.first_seed + given.logs)
        rows = [one_log(world, episodes, rule, seed, *truths) for seed in seeds]
        if not i:
            print("| world |", " | ".join(rows[0]), "|\n" + "|---" * (len(rows[0]) + 1) + "|")
        means = (f"{np.mean([row[key] for row in rows]):.3g}" for key in rows[0])
        print(f"| {name} |", " | ".join(means), "|", flush=True)


if __name__ == "__main__":
    main()
