"""Fuzz for a while: python -m tests.fuzz [--seconds N] [--seed N] [TARGET ...]"""

import argparse
import itertools
import logging
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from random import Random

from threadpoolctl import threadpool_limits

from tests.fuzz import codecs, files, options, runs

# Each with its share of the time.
TARGETS = {
    "replies": (codecs.a_reply, 1),
    "requests": (codecs.a_request, 3),
    "models": (codecs.a_model, 1),
    "model-files": (files.a_model_file, 1),
    "codebooks": (files.a_codebook, 1),
    "worklists": (files.a_worklist, 1),
    "runs": (runs.a_run, 13),
    "options": (options.a_study, 13),
}
_HANG_SECONDS = 60


class Hang(BaseException):
    """No Exception, so that nothing under test can catch it."""


def _interrupt(*_):
    raise Hang


def fuzz(name, first_seed, seconds):
    """Gives the number of failures. Those at one line are shown once."""
    made, failures, deadline = 0, Counter(), time.monotonic() + seconds
    for seed in itertools.count(first_seed):
        changes = ["no change yet"]
        signal.alarm(_HANG_SECONDS)
        try:
            made += TARGETS[name][0](Random(seed), changes.append) is not False
        except (Exception, Hang) as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            failures[place := (last.filename, last.lineno)] += 1
            print(f"FAILED with {changes[-1]}: {error!r:.200}")
            print(f"  Repeat it: python -m tests.fuzz {name} --seed {seed} --seconds 0")
            if failures[place] == 1:
                traceback.print_exception(error, limit=-5, file=sys.stdout, chain=False)
        signal.alarm(0)
        if time.monotonic() >= deadline:
            break
    print(
        f"{name}: seeds {first_seed} to {seed}, {made} got through, {failures.total()} failed",
        flush=True,
    )
    return failures.total()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=300, help="for all the targets together")
    parser.add_argument("--seed", type=int, default=0, help="of each target's first case")
    given = parser.parse_args()
    if unknown := set(given.targets) - TARGETS.keys():
        parser.error(f"there is no target {min(unknown)}. Choose from {', '.join(TARGETS)}.")
    shares = {name: TARGETS[name][1] for name in given.targets or TARGETS}
    signal.signal(signal.SIGALRM, _interrupt)
    warnings.simplefilter("ignore", RuntimeWarning)  # absurd numbers overflow
    logging.disable()  # a node logs each failure too
    with threadpool_limits(1):
        failures = [
            fuzz(name, given.seed, given.seconds * share / sum(shares.values()))
            for name, share in shares.items()
        ]
    sys.exit(any(failures))


if __name__ == "__main__":
    main()
