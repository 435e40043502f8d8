"""Running a sweep, on this machine's cores or on a Dask cluster."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import polars as pl
from joblib import Parallel, delayed, parallel_config

from collab_core._description import Description
from collab_core._errors import InputError, StoppedError, UnreachableError
from collab_core._files import write_atomically
from collab_core._harmony import Harmony
from collab_core._recipes import Recipe
from collab_core._roster import check_roster
from collab_core._terminal import say, warn
from coordinator._compare import tables
from coordinator._compare.journal import Journal
from coordinator._compare.plots import save_plots
from coordinator._compare.trials import Record, Sweep, run_trial
from coordinator._csv import as_text
from coordinator._run import new_run_id
from coordinator._settings import Transport
from coordinator._summary import stdout_console

_SCHEDULER_SECONDS = 15


def compare(
    sweep: Sweep,
    seeds: Sequence[int],
    transport: Transport,
    jobs: int | None,
    scheduler: str | None,
    out: Path | None,
) -> None:
    trials = list(sweep.trials(seeds, _rosters(sweep)))
    folder = out or Path("runs", new_run_id())
    journal = Journal(folder, sweep)
    waiting = [trial for trial in trials if trial.key not in journal.finished]
    say(f"{len(trials):,} trials, of which {len(trials) - len(waiting):,} are already in {folder}.")
    workers: AbstractContextManager[object] = (
        _dask(scheduler) if scheduler else parallel_config("loky", n_jobs=jobs or -1)
    )
    try:
        with workers:
            parallel = Parallel(return_as="generator_unordered", batch_size=1)
            records = parallel(delayed(run_trial)(trial, transport) for trial in waiting)
            for done, record in enumerate(records, len(trials) - len(waiting) + 1):
                journal.add(record)
                say(f"{done}/{len(trials)} {_line(record)}")
    except KeyboardInterrupt:
        warnings.filterwarnings("ignore", module="joblib")  # it would complain of unused tasks
        raise StoppedError(
            f"The sweep was interrupted. To go on, repeat the command with --out {folder}."
        ) from None
    finally:
        if finished := [journal.finished[t.key] for t in trials if t.key in journal.finished]:
            _report(finished, folder)


def _rosters(sweep: Sweep) -> list[list[Description]]:
    """Reads the tables once, so that bad input is reported before any trial starts."""
    rosters = []
    for source in sweep.sources:
        sites = Recipe(source, 0, sweep.share, sweep.holdout).build(warn)
        rosters.append([site.player.description for site in sites.values()])
        for warning in check_roster(
            rosters[-1], Harmony(rosters[-1], exact=sweep.shared.match_case)
        ):
            warn(warning)
    return rosters


@contextmanager
def _dask(address: str) -> Iterator[None]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. Run `pip install '.[dask]'` in the checkout."
        ) from None
    try:
        client = Client(address, timeout=_SCHEDULER_SECONDS)
    except ValueError as error:
        raise InputError(f"--scheduler {address}: {error}. Use tcp://HOST:PORT.") from None
    except OSError:
        raise UnreachableError(
            [address], f"No Dask scheduler answers at {address}. Start one, or check the address."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, _SCHEDULER_SECONDS)
        except TimeoutError:
            raise UnreachableError(
                [address], f"The scheduler at {address} has no worker. Start one: `dask worker`."
            ) from None
        with parallel_config("dask", n_jobs=-1):
            yield


def _line(record: Record) -> str:
    verdict = "certified" if record["certified"] else "not certified"
    task = tables.task_name(record["players"], record["epsilon"])
    return "{algorithm}, {mode}, {}, seed {seed}: {total:,} samples, {}".format(
        task, verdict, **record
    )


def _report(records: Sequence[Record], folder: Path) -> None:
    trials, sites = tables.trial_table(records), tables.site_table(records)
    summary = tables.summary_table(trials, sites)
    guarded = sites.with_columns(sites["site"].map_elements(as_text, pl.String))
    for name, table in [("trials", trials), ("sites", guarded), ("summary", summary)]:
        write_atomically(folder / f"{name}.csv", table.write_csv())
    save_plots(summary, sites, folder)
    console = stdout_console()
    for printable in tables.printable(summary):
        console.print(printable, "")
    console.print("Medians over seeds. Overhead is the total over that of one site by itself.")
    if trials["false_certificate"].null_count():
        console.print("To check certificates on tables, keep rows out with --holdout.")
    console.print(f"Saved in {folder}.", soft_wrap=True)
