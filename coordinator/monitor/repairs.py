"""After a breach: the commands that come next."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from collab_core.base.options import Given, flag
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.watch import Watched
from collab_core.simulation.spec import SimulationSpec, Tables
from collab_core.tables.sources.sources import open_source
from coordinator.monitor.findings import Findings, SiteFinding, Verdict
from coordinator.options.connection import Connection
from coordinator.options.settings import Mode
from coordinator.predict.predictor import Predictor


@dataclass(frozen=True)
class Whereabouts:
    """How the user named the sites: some tables or none, and the options that go with them."""

    options: Given = field(default_factory=dict)
    tables: Sequence[str] = ()
    alone: Mapping[str, Given] = field(
        default_factory=dict
    )  # the options for one, by name or place

    @classmethod
    def of(cls, sites: Connection | SimulationSpec, given: Given) -> "Whereabouts":
        if isinstance(sites, SimulationSpec):
            assert isinstance(sites.source, Tables)
            # A URL is shown without its password.
            tables = [str(open_source(location)) for location in sites.source.locations]
            return cls(
                {**given, "label": sites.source.label, "outcome": sites.source.options.outcome},
                tables,
            )
        link = {"credentials": sites.credentials, "insecure": sites.insecure}
        alone: dict[str, Given] = {}
        for endpoint in sites.endpoints:
            dialling_in = {"listen": sites.listen, "expect": endpoint.name}
            where = {"node": endpoint.address} if endpoint.address else dialling_in
            alone[endpoint.name or str(endpoint.address)] = {**where, **link}
        return cls(given, alone=alone)

    def words(self, site: SiteFinding | None = None) -> list[str]:
        own = site and self.alone.get(site.name, self.alone.get(site.record.place))
        return [*self.tables, *_flags(own or self.options)]


def repairs(
    findings: Findings, predictor: Predictor, folder: Path, sites: Whereabouts
) -> list[str]:
    """Lines of advice. Those that are commands are indented."""
    if not (breached := [site for site in findings.sites if site.verdict is Verdict.BREACHED]):
        return []
    aims, new_folders = (
        _flags(findings.terms.aims.options(predictor.outcome)),
        _free_folders(folder),
    )

    def command(name: str, *words: object) -> str:
        return f"  collab-pac {name} {shlex.join(map(str, words))}"

    def since(began: str | None, site: SiteFinding) -> list[str]:
        """A table without dates is new as a whole."""
        return (
            ["--since", began or ""] if site.record.is_dated or not sites.tables else ["--unseen"]
        )

    lines = []
    if predictor.can_be_recalibrated:
        lines.append("If the change is a shift, as with a new assay, recalibrate the model there:")
        for site in breached[:1] if sites.tables else breached:
            words = *sites.words(site), "--recalibrate", *since(site.began, site), *aims
            lines.append(command("certify", folder, *words, "--out", next(new_folders)))

    first, new = min(breached, key=lambda site: site.began or ""), next(new_folders)
    is_everywhere = len(breached) == len(findings.sites)
    mode = predictor.mode if is_everywhere else Mode.PERSONALIZED
    # Sites take up their exports at different moments, and each needs its latest one.
    histories = (site.record.counted[Watched.LABELS] for site in findings.sites)
    began = min([first.began or "", *(its[-1].unit.first for its in histories if its)])
    later = [word for word in since(began, first) if word != "--unseen"]
    if sites.options.get("share") == ShareLevel.COUNTS:  # of tables that are here anyway
        sites = replace(sites, options={**sites.options, "share": None})
    training = *sites.words(), *later, *aims, "--mode", mode, "--replaces", folder, "--out", new
    lines.append(
        f"{'Or train' if lines else 'Train'} again on the new rows, once every site has enough:"
    )
    if sites.tables:
        return [*lines, command("simulate", *training)]
    signing_off = new, *sites.words(), *aims, "--out", f"{new}-signed"
    return [*lines, command("run", "--draft", *training), command("certify", *signing_off)]


def _flags(options: Given) -> list[str]:
    words = []
    for name, value in options.items():
        values = (
            [f"{old}={new}" for old, new in value.items()] if isinstance(value, Mapping) else value
        )
        for its in values if isinstance(values, list) else [values]:
            if its is not None and its is not False:
                words += [flag(name)] if its is True else [flag(name), str(its)]
    return words


def _free_folders(folder: Path) -> Iterator[Path]:
    folder = folder if folder.name not in ("", "..") else folder.resolve()
    named = (folder.with_name(f"{folder.name}-{number}") for number in count(2))
    return (path for path in named if not path.exists())
