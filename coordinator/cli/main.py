"""The `collab-pac` command line. Heavy imports wait until the options have been checked."""

import signal

from collab_core.cli.output import new_app, run_app
from coordinator.cli import keys, local, remote

_app = new_app("Learn a classifier that is certified at every site, from few of their rows.")
for _command in (local.demo, local.simulate, local.compare, local.plan, local.predict):
    _app.command(rich_help_panel="On this machine")(_command)
for _command in (remote.preflight, remote.run, remote.certify, keys.request):
    _app.command(rich_help_panel="With running nodes")(_command)
_app.add_typer(keys.authority, name="ca", rich_help_panel="With running nodes")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C: save and clean up
    run_app(_app)
