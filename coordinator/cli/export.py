"""The command that takes a model out of collab-pac."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from collab_core.base.errors import listing
from collab_core.base.options import reject
from collab_core.cli.output import say, warn

_USUAL_TABLE = "patients"


class ExportFormat(StrEnum):
    ONNX = "onnx"
    SQL = "sql"


def export(
    *,
    folder: Annotated[Path, Argument(help="A run's folder.")],
    format_: Annotated[
        ExportFormat, Option("--format", help="onnx, or sql for SQLite and PostgreSQL.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="A new file.")],
    site: Annotated[
        str | None, Option(metavar="NAME", help="The site that the rows will be from.")
    ] = None,
    table: Annotated[
        str | None,
        Option(metavar="NAME", help="The table that the SQL reads.", show_default=_USUAL_TABLE),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COL", help="A column for the SQL to pass on, such as an id. Repeat it."),
    ] = None,
) -> None:
    """Write a model as ONNX or as one SQL SELECT, checked against `predict`."""
    if format_ is ExportFormat.ONNX:
        reject("needs --format sql", {"table": table, "keep": keep})
    from collab_core.outcomes.classes import Classes
    from coordinator.export.site_model import SiteModel
    from coordinator.export.write import write_onnx, write_sql
    from coordinator.predict.predictor import Predictor

    predictor = Predictor.load(folder)
    found = SiteModel.of(predictor, site)
    if format_ is ExportFormat.ONNX:
        rows = write_onnx(found, out)
    else:
        kept = list(dict.fromkeys(keep or ()))
        rows = write_sql(found, out, _USUAL_TABLE if table is None else table, kept)
    say(f"Wrote {out}. It agrees with `predict` on {rows:,} rows made up from the model.")
    if found.calibration is None and isinstance(predictor.outcome, Classes):
        warn(
            "It gives the class and no probabilities, because the model has no calibration. "
            "Train it again, or fit one with `collab-pac certify --recalibrate`."
        )
    if found.uncertified:
        where = listing(map(repr, found.uncertified))
        warn(f"The model is not certified at {where}. Its report has any bounds there.")
    if found.disputed_gaps:
        warn(
            f"Only some sites read {listing(map(repr, found.disputed_gaps))} as a gap, so the "
            "export does not. To follow one site, name it with --site."
        )
