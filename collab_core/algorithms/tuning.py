"""The numbers that tune the algorithms. They change what a run costs, never what it may claim.

Each comment says what the number is, and what happens if it is raised. Numbers that only one
module needs stand in that module. `tests.benchmarks.goals` measures a change, and a new heuristic
must pass `tests.benchmarks.ablation`.
"""

from dataclasses import dataclass

# The share of the delta left that an attempt takes. Higher: shorter attempts, but longer retries
# and looser closing bounds.
ATTEMPT_ALPHA_SHARE = 0.8
# The most attempts in a run. Higher: more chances, each on very little alpha.
MAX_ATTEMPTS = 5
# The least chance of passing that is worth an attempt. Higher: fewer attempts fail, but runs train
# for longer and give sites up sooner.
WORTH_TRYING = 0.2
# The same, where a failure would lose something. Higher: safer attempts, made later.
SAFE_ENOUGH = 0.8

# The share of a table that may train. Higher: a better model, but fewer rows to certify it with.
TRAINING_SHARE = 0.5
# The rows that a site keeps for its closing bound, and the largest share of its table or of the
# budget that they may be. Higher: tighter bounds after a failure, but shorter attempts.
CLOSING_ROWS, CLOSING_SHARE = 200, 0.1

# The longest test is the sum of so many times the rows spent so far, and so many tests of a model
# at half of its limit. Higher: more near misses pass, and failures cost more.
TEST_PER_ROW_SPENT, EASY_TESTS = 1.5, 8

# The factors by which the training rows grow in a round. Higher: fewer rounds, more overshoot.
SMALL_STEP, STEP, LARGE_STEP = 1.2, 1.4, 2
# A learning curve can start flat, so no site is given up before its group has trained on this many
# rows, and so many for each column, or on this share of what it could. Higher: fewer sites are
# given up wrongly, and hopeless runs cost more.
EARLY_ROWS, EARLY_ROWS_A_COLUMN, EARLY_SHARE = 1_000, 40, 0.25
# The training rows that tell subgroups' cuts and levels. Higher: rarer levels, a larger least bill.
SURVEY_ROWS = 400


@dataclass(frozen=True)
class Style:
    """The numbers that depend on how a run's sites are tested and fitted."""

    alpha_share: float = ATTEMPT_ALPHA_SHARE
    # An attempt's rows are divided by its chance to this power. Higher: later, safer attempts.
    risk_aversion: float = 1.0
    # What a training row is taken to cost, in test rows. Higher: sooner attempts.
    training_price: float = 1.0
    # A slow test is dropped for a retry, which is taken to cost this share of the attempt. Higher:
    # tests hold on, and failures cost more.
    retry_share: float = 0.4
    # The least growth that is worth a fit of its own. Higher: fewer fits, more overshoot.
    least_step: float = 1.0
    # A test is dropped once it is less likely than this to pass at all. Higher: more retries.
    least_chance: float = 0.1
    # A short test leaves this share of its site's rows for a retry. Higher: more tests run out.
    kept_for_retry: float = 0.0


AT_ONCE = Style()
# A chain's failure keeps the sites that have passed, but leaves little alpha for the others.
IN_A_CHAIN = Style(alpha_share=0.9, risk_aversion=1.5, least_chance=0.03, kept_for_retry=0.3)
# A retry would wait for people, so tests hold on. Few then fail, and attempts can come sooner.
# A training row brings random ones along.
WITH_ASKING = Style(alpha_share=0.9, risk_aversion=0.4, training_price=1.4, retry_share=2)
# A retry would need as many new rows as all the fits before it.
IN_STAGES = Style(alpha_share=0.9, least_step=2.2)
# The least step where each fit takes hundreds of round trips.
SLOW_FIT_STEP = 1.8
