"""The `collab-pac` command line. Heavy imports wait until the options have been checked."""

import signal

from collab_core.cli.app import new_app, run_app
from collab_core.cli.keys import request_command
from collab_core.transport.tls.roles import Role
from coordinator.cli import keys, local, remote, saved_model
from coordinator.cli.describing import describe
from coordinator.cli.export import export

app = new_app("Learn a classifier that is certified at every site, from few of their rows.")
for _command in (local.demo, local.simulate, local.compare, local.plan, local.predict, export):
    app.command(rich_help_panel="On this machine")(_command)
for _command in (
    remote.preflight,
    describe,
    remote.run,
    saved_model.certify,
    saved_model.monitor,
    request_command(Role.COORDINATOR),
):
    app.command(rich_help_panel="With running nodes")(_command)
app.add_typer(keys.app, name="ca", rich_help_panel="With running nodes")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C: save and clean up
    run_app(app)
