"""Whether a saved model is known not to have seen the rows that `certify` will test it on."""

from collections.abc import Sequence

from collab_core.base.errors import InputError, listing
from collab_core.run.state import RunState
from coordinator.network.driver import Network, drive


def sites_that_cannot_tell(run: RunState, network: Network, trained_in: str | None) -> list[str]:
    """Those whose ledgers do not know the run that made the model, and so not its rows either."""
    usage = drive(run.ask_usage(trained_in), network) if trained_in else {}
    return [site for site in run.sites if site not in usage or not usage[site].bill.total]


def refusal(sites: Sequence[str], trained_in: str | None) -> InputError:
    cause = (
        "knows the run that first trained this model"
        if trained_in
        else "can be asked which run made this model, since its result.json is not beside it"
    )
    return InputError(
        f"No ledger at {listing(sites)} {cause}. So it may have seen the rows that would test it, "
        "and a model from `simulate` has seen all of its tables. If a site took part in the run, "
        "serve it with the --state that it had then. If the model never saw these people, as at a "
        "site that joins later, add --unseen."
    )
