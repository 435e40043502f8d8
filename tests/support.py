"""Small synthetic tables, sites with a known error, and ways to run the commands."""

import contextlib
import io
import json
import secrets
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest

import coordinator.cli.main
import player_node.cli.main
from collab_core.certify.certifier import Certifier
from collab_core.data.letter_case import LetterCase
from collab_core.data.rows import Coded, Features, Rows
from collab_core.data.seeds import derive_seed
from collab_core.models.encoder import Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Linear
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.metrics import ERROR, Target
from collab_core.protocol.policy import Policy, ShareLevel
from collab_core.run.listener import SILENT
from collab_core.run.state import RunState
from collab_core.simulation.spec import SimulationSpec, SiteOptions, Synthetic
from collab_core.site.player import Player
from collab_core.site.release.noise import SeededNoise
from collab_core.site.streams import SyntheticStream, TableStream
from collab_core.stats.estimates import RateEstimate, SiteEstimate
from collab_core.tables.labelled import labelled
from collab_core.tables.options import ReadOptions
from collab_core.tables.reader import Table
from collab_core.transport.channels import Address
from coordinator.network.driver import MemoryNetwork
from coordinator.network.over_grpc import GrpcNetwork
from coordinator.options.connection import Connection, Endpoint
from coordinator.options.settings import Mode, Settings
from coordinator.options.sites import Transport
from coordinator.study.conduct import conduct
from coordinator.study.simulate import simulate
from player_node.state.adoption import adopt, examine
from player_node.state.loader import Fixing
from player_node.state.store import state_to_serve
from player_node.state.table_helper import loaded_from, recognition_of

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
PERSONALIZED = Mode.PERSONALIZED


def frame(size, seed=0, noise=0.02, flip=False):
    """Numbers, categories and gaps, with a label that a linear model can learn."""
    rng = np.random.default_rng(seed)
    age, dose = rng.normal(50, 10, size).round(1), rng.normal(0, 1, size).round(3)
    ward = rng.choice(["east", "north", "west"], size)
    ill = ((age - 50) / 10 + dose + (ward == "east") > 0.3) ^ (rng.random(size) < noise) ^ flip
    spare = np.where(rng.random(size) < 0.2, np.nan, rng.normal(size=size).round(2))
    columns = {"age": age, "dose": dose, "ward": ward, "spare": spare}
    return pl.DataFrame(columns | {"label": np.where(ill, "ill", "well")}).fill_nan(None)


CODEBOOK = """
[label]
name = "label"
classes = ["ill", "well"]
[columns]
age = { kind = "number", range = [0, 100] }
dose = { kind = "number", range = [-4, 4] }
spare = { kind = "number", range = [-4, 4] }
ward = { kind = "category", categories = ["east", "north", "west"] }
"""


def as_rows(table, **options):
    return labelled(Table(table, "test", lambda _: None, ReadOptions(**options)), "label").rows


def table_player(name, table, share=ShareLevel.ROWS, seed=0, ledger=None, **caps):
    reading = labelled(Table(table, "test", warn=lambda _: None), "label")
    stream = TableStream(reading.rows, "label", seed, reading.traits)
    return Player(name, stream, Policy(share, **caps), ledger, noise=SeededNoise(seed))


def settings_for(epsilon, seed, learner="linear", algorithm="adaptive", constants=None, **options):
    names = {"learner": learner, "algorithm": algorithm, "constants": constants}
    return Settings.from_options({"epsilon": epsilon, "seed": seed} | names | options)


def learn(players, epsilon=0.15, seed=0, **options):
    return conduct(settings_for(epsilon, seed, **options), MemoryNetwork(players), "run")


def simulated(tables, seed=0, **options):
    """Sites by name, made as `simulate` makes them from tables."""
    read = {n: labelled(Table(t, n, lambda _: None), "label").as_site() for n, t in tables.items()}
    return SiteOptions(**options).table_sites(read, seed)


def on_synthetic(name, players, dimension, epsilon=0.05, *, seed=0, noise=0, **options):
    transport, listener = (
        options.pop("transport", Transport.MEMORY),
        options.pop("listener", SILENT),
    )
    source = Synthetic(name, players, dimension, noise, epsilon or 0.05)
    at_sites = {name: options.pop(name) for name in SiteOptions.options() if name in options}
    spec = SimulationSpec(source, seed, **at_sites)
    return simulate(spec, settings_for(epsilon, seed, **options), transport, "run", listener)


def by_name(result):
    return {site.name: site for site in result.sites}


def threshold_model(cut):
    """Predicts "1" where x > cut."""
    rule = Linear(np.array([[0.0], [1.0]]), np.array([0.0, -cut]))
    return Model(Classes(("0", "1")), Encoder((NumberInput("x", 0.0),)), rule)


def favouring(model, label, shift):
    return model.shifted(shift * (np.array(model.exact.outcome.names) == label))


def ignoring_case(model):
    return replace(model, case=LetterCase.IGNORED)


def noisy_player(name, noise, seed, share=ShareLevel.ROWS, dp_epsilon=None):
    """x is uniform on (-1, 1), and the label is [x > 0], flipped with probability `noise`."""

    def draw(rng, size):
        x = rng.uniform(-1, 1, (size, 1))
        labels = (x[:, 0] > 0) ^ (rng.random(size) < noise)
        return Rows(Features(("x",), x), Coded(("0", "1"), labels.astype(np.int32)))

    stream = SyntheticStream(draw, "label", seed)
    policy = Policy(
        share, dp_epsilon=dp_epsilon, exact_sums=share is not ShareLevel.ROWS and not dp_epsilon
    )
    return Player(name, stream, policy, noise=SeededNoise(seed))


def open_run(players, epsilon, delta, budget=None):
    network = MemoryNetwork(players)
    study = RunState(network.describe(), "run", budget)
    return network, study, Certifier(study, [Target(ERROR, epsilon)], delta)


def expecting(belief, epsilon):
    return SiteEstimate((RateEstimate(Target(ERROR, epsilon), belief),))


def words(line):
    """A command line. A list keeps arguments with spaces, such as paths, whole."""
    return line.split() if isinstance(line, str) else [str(word) for word in line]


def command(line, cwd, **options):
    program, *arguments = words(line)
    done = subprocess.run(
        [BIN / program, *arguments], cwd=cwd, capture_output=True, text=True, timeout=240, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def here(line, cwd):
    """As `command`, but in this process, which saves loading the libraries again."""
    program, *arguments = words(line)
    main = {"collab-pac": coordinator.cli.main.main, "collab-node": player_node.cli.main.main}[
        program
    ]
    out, err, on_term = io.StringIO(), io.StringIO(), signal.getsignal(signal.SIGTERM)
    with (
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.object(sys, "argv", [program, *arguments]),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    signal.signal(signal.SIGTERM, on_term)
    return subprocess.CompletedProcess(line, ended.value.code or 0, out.getvalue(), err.getvalue())


def free_address():
    """Below the range that the system hands out, so that nothing takes it in the meantime."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", secrets.choice(range(20_000, 32_000))))
            return f"127.0.0.1:{probe.getsockname()[1]}"


def connect(nodes, timeout=30):
    return GrpcNetwork(Connection([Endpoint(Address.parse(n.address)) for n in nodes], timeout))


def saved(folder):
    return json.loads((folder / "result.json").read_text())


def read_table(table, **options):
    """A frame or a file, and the list that its warnings go to."""
    warnings, reading = [], ReadOptions(**options)
    if isinstance(table, pl.DataFrame):
        return Table(table, "test", warnings.append, reading), warnings
    return Table.read(table, warnings.append, reading, ["label"]), warnings


def empty_state(folder):
    with state_to_serve(folder / "empty-state"):
        return folder / "empty-state"


def take_up(state, loaded, policy, reserve=0, new_people=False, **options):
    """As a node does at its start, but with no reserve unless one is given."""
    examined = examine(state, loaded, reserve=reserve, new_people=new_people)
    return adopt(state, examined, policy, **options)


def player_on(state, table, policy=None, name="a", reserve=0, new_people=False, **options):
    """A node's player for a frame, without the node's helper process."""
    policy = state.with_privacy(policy or Policy(ShareLevel.ROWS))
    fixing = Fixing(policy.min_batch) if policy.dp_epsilon else None
    loaded = loaded_from(
        read_table(table, **options)[0], "label", recognition_of(state), fixing, False
    )
    adopted = take_up(state, loaded, policy, reserve, new_people)
    noise = SeededNoise(derive_seed(state.seed, adopted.ledger.changes))
    player = Player(name, adopted.stream, adopted.policy, adopted.ledger, noise=noise)
    player.adopted = adopted
    return player


def stream_for(player, run):
    """The stream that a run has: it asks for it once, before it touches a row."""
    return vars(player).setdefault("streams", {}).setdefault(run, player.description.stream_id)
