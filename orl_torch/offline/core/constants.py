"""The hand-set factors that decide an interval, each with the evidence for it.

The evidence is what happens on some kind of log with the factor taken out. The figures are in
docs/calibration.md, from scripts/calibrate_constants.py, and a test fails without each. They show
that a factor is needed, not that its value is the best.
"""

# Outcomes that have not shown.

RARE_OUTCOME = 1.5
"""After n rows an outcome of probability 3/n may not have shown yet: two standard errors of 1.5/n.

That is the rule of three. Without it, a difference in a rare reward is missed when none was logged.
"""

# The choice of weights.

FEWEST_EPISODES = 5.0
"""Below this effective sample size, the spread of scores says nothing, and there are no bounds.

Without it, importance sampling over a long horizon misses on most logs.
"""
MIN_EFFECTIVE_SIZE = 25.0
"""The default uses no longer product of ratios than leaves so many effective episodes.

Without it, intervals where history matters are far wider, and often unbounded.
"""
FULL_PRODUCT_PRICE = 1.25
"""How much wider an interval may be if it needs no Markov state.

Without a limit, a rare reward at the last step gets an interval several times as wide.
"""
DISAGREEMENT = 3.0
"""Standard errors by which two estimates must differ to refute the one that assumes more.

Without it, an effect of history that the log's tests cannot see is always missed.
"""
SECOND_ORDER = 0.3
"""The share by which a first-order allowance for older actions may itself be off.

Without it, a cost that mounts faster than in proportion is nearly always missed.
"""

# Measurements, whose values and marginal weights are smoothed toward the behavior policy's.

WINDOW_PRICE = 2.0
"""How much larger a standard error may be, to rest less on the fit of the marginal weights.

Without it, a policy that moves the states far is covered less often.
"""
UNCORRECTED = 0.5
"""The share of the weights' correction, beyond noise, that smoothing may still hide.

The evidence is slight: without it, a survival reward is missed a little more often.
"""
SHORTFALL = 0.05
"""The same as a share of the gain, for a window of one exact ratio.

Without it, a policy that keeps to a narrow lane is often undervalued.
"""
EASING = 1
"""Half powers of ten by which weights get less penalty than would predict them best.

Without it, weights that have died look alive, and intervals miss.
"""
DEAD_WEIGHTS = 10.0
"""The effective episodes below which a step's weights say nothing.

Without it, a policy that leaves the log's states is mostly missed.
"""
UNLIKE = 3.0
"""A policy leaves the log where it takes an unavailable action this much oftener than the floor.

Without it, an action that harms where it was never taken is always missed.
"""
OUTLASTS = 2.0
"""The factor by which a policy's probability of still going may exceed what the weights say.

Without a limit, a policy that outlasts the log's episodes gets a wider interval.
"""
LONG_HORIZON = 20
"""From so many steps on, the density ratios of a stationary log are pooled.

Without pooling, a few long episodes get a wider interval.
"""
POOLED_SHIFT = 3.0
"""The largest mean square of a pooled density ratio that is trusted.

Without a limit, a policy that leaves the log's states is missed on half the logs.
"""

# Selecting a learned policy.

CONVINCED = 0.9
"""The one-sided confidence with which a rival must beat the plan, which has the model behind it.

Without it, a small log often hands over a rival that is worse than the plan.
"""
PLANS_RISK = 0.7
"""The plan's share of an interval's risk. Its rivals share the rest.

Any split makes a valid union bound. Without one, equal actions are called better a little oftener.
"""
CLEAR_GAIN = 5.0
"""Standard errors up to which a gain may be the noise of a choice.

Without it, the best of ten equal actions is called better three times as often as it should be.
"""
ADAPTIVE_WEIGHTS = 2.0
"""The least factor on a gain's variance under the propensities of a policy that learned.

Without it, one of a bandit's equal arms is called better twice as often.
"""
