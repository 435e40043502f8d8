"""Running a sweep, on this machine's cores or on a Dask cluster."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import polars as pl
from joblib import Parallel, delayed, parallel_config

from collab_core.base.errors import InputError, StoppedError, UnreachableError
from collab_core.base.files import write_atomically
from collab_core.base.libraries import needs_extra
from collab_core.base.safe_csv import as_text
from collab_core.cli.output import say, warn
from collab_core.protocol.description import Description
from collab_core.run.alignment import SchemaAlignment, letter_case_for
from collab_core.run.compatibility import check_compatible
from coordinator.compare import tables
from coordinator.compare.log import SweepLog
from coordinator.compare.plots import save_plots
from coordinator.compare.trials import Record, Sweep, run_trial
from coordinator.options.sites import Transport
from coordinator.results.summary import stdout_console
from coordinator.study.conduct import new_run_id

_SCHEDULER_SECONDS = 15


def compare(
    sweep: Sweep,
    seeds: Sequence[int],
    transport: Transport,
    jobs: int | None,
    scheduler: str | None,
    out: Path | None,
) -> None:
    trials = list(sweep.trials(seeds, _describe_sites(sweep)))
    folder = out or Path("runs", new_run_id())
    log = SweepLog(folder, sweep)
    waiting = [trial for trial in trials if trial.key not in log.finished]
    say(f"{len(trials):,} trials, of which {len(trials) - len(waiting):,} are already in {folder}.")
    workers: AbstractContextManager[object] = (
        _dask(scheduler) if scheduler else parallel_config("loky", n_jobs=jobs or -1)
    )
    try:
        with workers:
            parallel = Parallel(return_as="generator_unordered", batch_size=1)
            records = parallel(delayed(run_trial)(trial, transport) for trial in waiting)
            for done, record in enumerate(records, len(trials) - len(waiting) + 1):
                log.add(record)
                say(f"{done}/{len(trials)} {_line(record)}")
    except KeyboardInterrupt:
        warnings.filterwarnings("ignore", module="joblib")  # it would complain of unused tasks
        raise StoppedError(
            f"The sweep was interrupted. To go on, repeat the command with --out {folder}."
        ) from None
    finally:
        if finished := [log.finished[t.key] for t in trials if t.key in log.finished]:
            _report(finished, folder)


def _describe_sites(sweep: Sweep) -> list[list[Description]]:
    """Reads the tables once, so that bad input is reported before any trial starts."""
    populations = []
    for spec in sweep.specs:
        sites = spec.build(warn)
        described = [site.player.description for site in sites.values()]
        populations.append(described)
        alignment = SchemaAlignment(
            described, letter_case_for(described, match_case=sweep.shared.match_case)
        )
        for warning in check_compatible(described, alignment):
            warn(warning)
    return populations


@contextmanager
def _dask(address: str) -> Iterator[None]:
    with needs_extra("dask", "--scheduler"):
        from distributed import Client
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
    for name, frame in [("trials", trials), ("sites", guarded), ("summary", summary)]:
        write_atomically(folder / f"{name}.csv", frame.write_csv())
    save_plots(summary, sites, folder)
    console = stdout_console()
    for table in tables.terminal_tables(summary):
        console.print(table, "")
    console.print("Medians over seeds. Overhead is the total over that of one site by itself.")
    if trials["false_certificate"].null_count():
        console.print("To check certificates on tables, keep rows out with --holdout.")
    console.print(f"Saved in {folder}.", soft_wrap=True)
