"""`collab-pac ca`: the commands of a study's certificate authority."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from collab_core.base.errors import InputError
from collab_core.cli.app import Commands
from collab_core.cli.output import show
from collab_core.transport.tls.roles import Role
from coordinator.network import authority

app = Commands("Run a study's certificate authority.")

_Folder = Annotated[Path, Argument(help="The authority's folder.")]
_Site = Annotated[str | None, Option(metavar="NAME", help="A site.")]
_Coordinator = Annotated[str | None, Option(metavar="NAME", help="A coordinator.")]


@app.command()
def init(
    folder: _Folder,
    name: Annotated[str, Option(metavar="TEXT", help="The study's name.")] = "collab-pac study",
) -> None:
    """Make a new authority."""
    show(authority.create(folder, name))


@app.command()
def sign(
    folder: _Folder,
    request: Annotated[Path, Argument(help="A request.pem.")],
    out: Annotated[Path, Option(metavar="DIR", help="A folder for the files to send back.")],
    site: _Site = None,
    coordinator: _Coordinator = None,
    days: Annotated[
        int, Option(min=1, max=3_650, metavar="N", help="How many days it is valid for.")
    ] = 365,
) -> None:
    """Sign a request, for the role and name that you state. Signing it again renews it."""
    show(authority.sign(folder, request, *_holder(site, coordinator), days, out))


@app.command()
def revoke(folder: _Folder, site: _Site = None, coordinator: _Coordinator = None) -> None:
    """Shut a site or a coordinator out."""
    show(authority.revoke(folder, *_holder(site, coordinator)))


@app.command("list")
def list_signed(folder: _Folder) -> None:
    """Show what has been signed."""
    show(authority.listed(folder))


def _holder(site: str | None, coordinator: str | None) -> tuple[Role, str]:
    if (site is None) == (coordinator is None):
        raise InputError("Whose certificate is it? Give either --site NAME or --coordinator NAME.")
    return (Role.COORDINATOR, coordinator or "") if site is None else (Role.SITE, site)
