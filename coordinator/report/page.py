"""A result as a page. Every value goes through Jinja's escaping, so users' text stays text.

The modules beside this one work out the figures, and `templates/` lays them out, a section a file.
"""

import platform
from decimal import Decimal
from functools import cache
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from collab_core.cli.output import printable
from collab_core.outcomes.classes import Classes
from coordinator.report import bounds, card, sampling
from coordinator.report.curves import curves_of
from coordinator.report.effects import effects_of
from coordinator.report.flow import flow_of
from coordinator.report.forest import forest_of
from coordinator.report.profiles import plots_of
from coordinator.results import coefficients, course, estimates, numerals
from coordinator.results.notes import declarations, notes
from coordinator.results.result import RunResult
from coordinator.results.verdict import validation, verdict

_MANY_SITES = 24  # beyond this, charts lead and the tables by site go to the appendix
_LIBRARIES = ("collab-pac", "numpy", "scipy", "scikit-learn", "grpcio")


def render(result: RunResult, *, whole_page: bool = True) -> str:
    """Without `whole_page`, only the verdict and the sites' figures, to embed in a notebook."""
    sites = sorted(result.sites, key=lambda site: site.status.is_success)
    pooled, predictor = result.validation, result.predictor
    template = templates().get_template("page.html.jinja")
    return template.render(
        result=result,
        settings=result.settings,
        whole_page=whole_page,
        confidence=numerals.percent(1 - Decimal(str(result.settings.delta))),
        sites=sites,
        many=len(sites) > _MANY_SITES,
        rates=bounds.by_site(result, sites),
        subgroups=bounds.by_subgroup(result, sites),
        forest=forest_of(sites, pooled) if pooled else None,
        curves=curves_of(pooled.figures) if pooled else None,
        plots=plots_of(profile) if (profile := result.profile) else None,
        site_figures={site.name: estimates.site_json(site.validation) for site in sites},
        has_classes=type(predictor and predictor.outcome) is Classes,
        predicts=card.what_is_predicted(result),
        effects=effects_of(result) if whole_page else None,
        about_coefficients=[*coefficients.method(result), *coefficients.flaws(result)],
        flow=flow_of(result),
        declarations=declarations(result),
        options=card.options_given(result),
        kinds_of_model=card.kinds_of_model(predictor) if predictor else [],
        disclosures=card.disclosures(result),
        left=list(course.what_is_left(result)),
        rounds=sampling.rounds_of(result),
        sent=sampling.bytes_sent(result),
        most_rows=max(1, *(site.bill.total for site in sites)),
        versions={"Python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
    )


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("coordinator.report"),
        autoescape=True,
        finalize=_without_control_codes,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "n": "{:,}".format,
        "counted": _counted,
        "ratio": _ratio,
        "signed": "{:+z.3f}".format,
    }
    environment.globals.update(
        numerals=numerals, verdict=verdict, validation=validation, notes=notes
    )
    return environment


def _without_control_codes(value: object) -> object:
    """What a macro made is markup, and its own values have been through here."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _ratio(value: float) -> str:
    if value < 0.01:
        return "<0.01"
    return ">100" if value > 100 else f"{value:.2f}"
