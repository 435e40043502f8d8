"""The tuned numbers of steering. They change what a run costs, never whether its claims are true.

Each comment says what the number is, and then what a higher value gains and loses.
`tests.benchmarks.goals` measures a change.
"""

from dataclasses import dataclass

import numpy as np

# Dividing delta, a table and the budget.
ATTEMPT_ALPHA_SHARE = 0.8  # of the delta left: a shorter attempt, but looser retries and bounds
MAX_ATTEMPTS = 5  # more chances, each on very little alpha
TRAINING_SHARE = 0.5  # of a table: a better model, but fewer rows to certify it with
TRAINING_SHARE_OF_BUDGET = 0.6  # the same trade, for the budget
CLOSING_ROWS = 200  # kept at a site for its closing bound: a tighter one, but shorter attempts
CLOSING_SHARE = 0.1  # the most of a table or the budget that is kept so
FIRST_DRAW = 60  # rows for a group's first fit: fewer rounds, but too many for an easy task
ENDLESS_MISTAKES = 5_000  # an endless site's room, in mistakes: harder tasks, but slower failures
RAREST_CLASS = 0.05  # the share of its rows taken to count for a per-class target


@dataclass(frozen=True)
class Style:
    """The numbers that depend on how sites are tested."""

    alpha_share: float = ATTEMPT_ALPHA_SHARE
    # Higher values of these two make fewer attempts fail, for more training rows.
    risk_aversion: float = 1.2  # the power of the chance by which an attempt's rows are divided
    hope: float = 0.3  # standard errors added to the learning curve's gain
    growth_per_failure: float = (
        0.25  # after each failed attempt: a likelier retry, but a dearer one
    )
    retry_share: float = 0.4  # of an attempt, that a retry costs: tests hold on, and fail dearer
    least_chance: float = 0.1  # of passing, at which a test holds on; a lower value does the same
    least_step: float = 1  # the least growth of the training set: fewer fits, but more overshoot


AT_ONCE = Style()
# A failure keeps the sites that have passed, and a long test's rows still train.
IN_A_CHAIN = Style(0.9, risk_aversion=1.5, growth_per_failure=0.1, least_chance=0.03)
# All sites are tested at once, so no failure is cheap and tests hold on. Few then fail.
WITH_ASKING = Style(0.9, risk_aversion=0.5, hope=0, retry_share=2)
# With noise, each fit needs new rows, and at least as many as all the fits before it.
IN_STAGES = Style(0.9, risk_aversion=1.0, retry_share=1, least_chance=0.03, least_step=2.2)

# Growing the training set. A larger step saves rounds, and overshoots by more.
SMALL_STEP, STEP, LARGE_STEP = 1.2, 1.4, 2
FIRST_SLOW_FIT, SLOW_FIT_STEP = 400, 1.8  # the least rows and step, for trees from exact sums
FAR_OVER_LIMIT = 1.2  # the typical rate over its limit that calls for a large step
GROWTHS = np.array([SMALL_STEP, STEP, LARGE_STEP, 4, 8])  # weighed against attempting now
STEEPEST = 0.75  # of a limit, where leaning on a site levels off: more focus, but on noise too

# When to attempt. A higher value makes fewer attempts fail, for more training rows.
WORTH_TRYING = 0.2  # the least chance of passing that is worth rows or alpha
SAFE_ENOUGH = 0.8  # the same once a site is given up, when the aim is to keep the others
TOO_UNSURE = 0.4  # below this chance, more rows are worth it for the estimates alone,
UNSURE_TRAINING = 2  # until they are this many times the rows of the attempt

# How long a test may go on. A higher value passes more near misses, and makes failures dearer.
TEST_PER_ROW_SPENT, EASY_TESTS = 1.5, 8  # added up; an easy test is of a model at half the limit
TEST_AFTER_GIVING_UP = 2  # the most of those tests at a site, once the run has failed elsewhere
RETRY_TEST_DIVISOR = 6  # of the longest test, that a retry is taken to cost; here a lower value
HELP_SCALE, LEAST_HELP = 4, 0.1  # how far a steep learning curve shortens that patience

# Giving a site up. A higher value gives up later: fewer lost sites, but dearer hopeless runs.
EARLY_SHARE, EARLY_ROWS, EARLY_ROWS_A_COLUMN = 0.25, 1_000, 40  # a curve can start flat
FARTHEST_GROWTH = 32  # how far ahead a learning curve is believed
OWN_ROWS, OWN_ROWS_A_COLUMN = 200, 10  # before an unusual site is judged
GROWTH_AFTER_GIVING_UP = 2  # of the other sites' training rows
# A higher value gives up sooner.
UNUSUAL = 3  # times the median rate, from which the group's curve says little of a site
ODDS_PER_SHARE_USED = 3  # the more of the tables is gone, the better the odds must be

# Estimating. More folds and rows give steadier estimates, for more time and samples.
FOLDS = 3
JUDGED_SHARE = 2 / 3  # of a site's rows, the latest: more counts, but from older fits
REFIT_GROWTH = 1.7  # of the rows since the last fit: fewer fits, but staler estimates
LONGEST_STEP = 3  # of the rows, after which earlier fits say too little, and folds are used
SMALL_FIT_SHARE = 0.2  # of the rows, for the fit that shows the learning curve
PROBE_SHARE = 0.5  # of a training site's rows, scored at a site that lends none
USUAL_GAIN, USUAL_GAIN_SPREAD = 0.3, 0.4  # the prior on a learning curve's gain
OFFSET_DRIFT = 1.0  # over a site's rows, the relative variance of its error from fit to fit
STRANGER_MISTAKES = 12  # what the other sites' rate is worth, at one that has not been judged
CREDIT_CAUTION = 0.5  # standard errors off that gain, to credit a fit's newest rows: later attempts
SMALL_FIT_NOISE = 5  # over the rows, the variance of that gain from which rows a fold got
CURVE_MISFIT = 0.08  # of a log error, for each e-fold back in size: fresher estimates, but noisier
SLOWEST_POWER, OPTIMISTIC_POWER = 0.5, 1 / 3  # a slower curve has a lower floor, and so more hope

# Parting sites in personalized mode. A higher bar makes fewer false splits, and later true ones.
SPLIT_GAIN, DETACH_GAIN, MOVE_GAIN = 2.0, 1.0, 1.0  # in standard errors
SPLIT_AGAIN = 3  # times the rows, after a split that did not pay: fewer fits, but a later split
GOOD_ENOUGH = 0.85  # of epsilon, under which a group is not split: fewer fits, but missed gains

# Telling trees how sites differ, in personalized mode.
SITE_DIRECTIONS = 4  # the most, beside the offset: more kinds of difference, from noisier inputs
DIRECTION_GAIN = 3.0  # in standard errors: fewer false directions, and later true ones

# Choosing a threshold. A higher value follows noise less, and real differences too.
BORROWED_ROWS = 60  # how far a site's rates are pulled toward all the sites'
OWN_THRESHOLD_GAIN = 1.5  # how many times shorter its own threshold must make a site's test
WITH_MARGIN = 0.75  # of a limit: a higher value shortens one target's test, and risks another's
TIED_COST = 1.02  # thresholds this close in cost are told apart by their mistakes
OVERSHOOT_SLACK = 0.5  # in log odds, how far one target may be missed to ease another
LOW_ENOUGH, NEAR_LIMIT = 0.35, 0.85  # of a limit: a test's cost is taken as flat below the first,
OVER_LIMIT_SLOPE = 10  # and as rising this steeply above the second

# Closing a run that fell short. More rows give tighter bounds, and a higher bill.
CLOSING_EASY_TESTS, CLOSING_CHANCE = 6, 0.3  # for a site with this chance of passing yet
RARE_ROWS, MOST_CLOSING = 50, 2_000  # a bound for a rare class wants some of its rows

# Learning with noise.
ROWS_A_TERM = 65  # of a first stage, times a total's noise: a better first model, from more rows
DROWNED_STEP = 4  # in place of a large step, where noise held a fit back: fewer, better stages
LEVELS_A_COLUMN = 6  # that count as terms for that; the rarer ones add little noise
NOISY_TEST = 6  # easy tests, that a site keeps if others can lend instead: surer, on fewer rows
# Portions of the training rows' allowance. Each higher value adds to the noise in the fit itself.
FOR_THE_SURVEY = 0.08  # truer scales and cuts
FOR_A_FIRST_LOOK, FOR_PULLS = 0.12, 0.06  # sites that conflict are parted sooner
FOR_THRESHOLDS, FOR_CURVATURE, FOR_OFFSETS = 0.06, 0.01, 0.04  # truer thresholds and offsets
FOR_ESTIMATES = 0.08  # fewer attempts that are too early or too late
PROBES = 6  # that share an allowance, at a site that lends nothing: fewer rows, but more noise
NOISY_SPLIT_GAIN, SPLIT_LOSS = 3.5, 0.02  # in standard errors, and in log loss: fewer splits
SIGNAL_A_BEND = 600  # rows over a total's noise, for each numeric column, for --best to try splines

# A chain of claims, in personalized mode.
WAVE_SHARE = 0.25  # of the training rows, that a wave should add: fewer fits, but older models
SUMMED_WAVE_SHARE = 0.6  # the same where each fit takes many round trips
SMALLEST_WAVE = 0.4  # of those, that a wave is cut to rather than wait: fewer fits, but more rows
BEHIND_A_WAVE = 0.3  # of its safest site's chance, below which one waits: surer waves, but more
BEFORE_A_CHAIN = 0.18  # of its test rows, to train on first: a surer start, but a dearer one
SURE_OF_A_WAVE = 0.85  # the chance that a wave needs, while most of the chain is still to come
KEPT_FOR_A_RETRY = 0.3  # of a site's rows, if its test should be short: a surer retry, but more
LATER_RISK = 0.2  # how much the waves after it count; there is still time to train for them

# Subgroups.
SURVEY_ROWS = 400  # that give their cuts and levels: rarer levels, but a higher least bill
LAGGING = 0.6  # of a limit, from which a group's rows count for more in a fit
MOST_COPIES = 3  # further ones of such a row: more focus, at a cost to the other rows
GROUP_PROBE_SHARE = 0.3  # of a site's summed rows, scored to see how its groups do

# With --best.
TEST_SHARE, FEWEST_TEST_ROWS = 0.2, 100  # of a site's rows: tighter bounds, but a poorer model
TIED_LOSS = 1.002  # a simpler learner is chosen within this ratio of the least loss
ENDLESS_ROWS = 5_000  # that are taken at a synthetic site, without a budget
FOR_VALIDATION = 0.6  # of the test rows' privacy allowance: truer estimates, but looser bounds
RECALIBRATION_SHARE, RECALIBRATION_ROWS = 0.3, 3_000  # a surer threshold, but a shorter test

# Labels on demand, where each round of asking costs people a day.
FIRST_LABELS, FIRST_LABELS_A_COLUMN = 240, 8  # as FIRST_DRAW
ASKING_STEP = 1.4  # the least growth of the training set: fewer rounds, but more overshoot
LARGE_ASKING_STEP, FAR_FROM_PASSING = 2.0, 0.01  # the same, below this chance of passing
CHEAP_ASKING_STEP, CHEAP_TRAINING = 3.0, 0.04  # and while it is under this share of the tests
RANDOM_SHARE = 0.4  # of a draw, asked for besides: surer estimates, from rows that teach less
CANDIDATES, CANDIDATES_RANGE = 1.0, (4, 40)  # a chosen row's, over the error: closer, but noisier
MOST_FREE = 8  # times a draw, that labels which came with a table may add: but more rows leave
LABELS_AFTER_FIRST = 10  # times a site's first labels or its shortest test; only for telling people
