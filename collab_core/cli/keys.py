"""The `request` command, which sites and coordinators both have."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from collab_core.cli.output import show
from collab_core.transport.tls.roles import Role


def request_command(role: Role) -> Callable[..., None]:
    def request(
        folder: Annotated[Path, Argument(help="Where to keep the keys.")],
        name: Annotated[
            str,
            Option(metavar="TEXT", help="Its name in the study, as certificates and audits show."),
        ],
        host: Annotated[
            list[str] | None,
            Option(metavar="NAME", help="A host name to include, for other gRPC clients."),
        ] = None,
    ) -> None:
        from collab_core.transport.tls.requests import make_request

        show(make_request(folder, role, name, host or ()))

    request.__doc__ = f"Make this {role}'s key, and a request for the study's authority to sign."
    return request
