"""A run's models, and their form in model.json."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
from google.protobuf import json_format

from collab_core.base.errors import InputError, explained, listing
from collab_core.base.options import flag
from collab_core.base.spelling import fold
from collab_core.data.letter_case import LetterCase
from collab_core.data.moments import ColumnFacts
from collab_core.learners.groups.training import Fitted
from collab_core.models.model import Model, Opaque, Vote
from collab_core.outcomes.calibration import Calibration
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.events import Events
from collab_core.outcomes.metrics import merged
from collab_core.outcomes.numbers import Intervals, Numbers
from collab_core.outcomes.outcome import Aim, Outcome, joint_outcome
from collab_core.protocol.model_codec import decode_model, encode_model
from collab_core.protocol.v1 import model_pb2
from coordinator.options.settings import Mode
from coordinator.predict.aims import Aims
from coordinator.predict.readings import SiteReading

# 2 adds caseless models and hinges, 3 the sites' readings and calibrations, and 4 targets, numbers
# and events.
FORMAT = 4
MODEL_FILE = "model.json"
_MAX_FILE_BYTES = 2**30
_DIGEST = "content_sha256"
ANY_SITE = "any site"  # the one entry of a model that was fitted elsewhere


@dataclass(frozen=True)
class Predictor:
    """The model for each of a run's sites, and where it is certified."""

    mode: Mode
    by_site: Mapping[str, Model]
    certified_at: tuple[str, ...] = ()
    missing: Mapping[str, Sequence[str]] = field(default_factory=dict)  # sites' --missing
    readings: Mapping[str, SiteReading] = field(default_factory=dict)
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)  # for all, or for none
    aims: Aims = field(default_factory=Aims)

    def __post_init__(self) -> None:
        distinct = len(self._distinct())
        if not distinct or (distinct > 1 and self.mode is Mode.CENTRALIZED):
            raise ValueError(f"a {self.mode} run cannot have {distinct} models")
        if any(model.case is not self.case for model in self.by_site.values()):
            raise ValueError("its models differ in how they match names")
        for site, model in self.by_site.items() if self.calibrations else ():
            self.calibrations[site].check(model.outcome)

    @property
    def sha256(self) -> str:
        hashes = {site: model.sha256 for site, model in self.by_site.items()}
        if self.mode is Mode.CENTRALIZED:
            return min(hashes.values())
        return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()

    @property
    def is_data(self) -> bool:
        """Whether it can be saved: a user's own estimator is code."""
        return not any(isinstance(model.rule, Opaque) for model in self.by_site.values())

    @property
    def outcome(self) -> Outcome:
        """What its models predict between them. A site's own may lack some classes."""
        return joint_outcome(model.outcome for model in self.by_site.values())

    @property
    def case(self) -> LetterCase:
        return next(iter(self.by_site.values())).case

    @property
    def can_be_recalibrated(self) -> bool:
        """It needs a score to move: a number's, or the lead of one class over one other."""
        return isinstance(self.outcome, Numbers) or all(
            its.outcome.width == 2 and not isinstance(its.rule, Vote)
            for its in self.by_site.values()
        )

    def aimed(self, aim: Aim) -> "Predictor":
        """As a later test is to judge it. Only a tolerance can change."""
        outcome = self.outcome
        allowed = {Numbers: ["tolerance"], Intervals: ["coverage"], Events: ["horizon", "positive"]}
        for name, value in asdict(aim).items():
            if value is not None and name not in allowed.get(type(outcome), ["positive"]):
                raise InputError(
                    f"{flag(name)} does not suit this model, which predicts {outcome.words}. Leave "
                    "it out, or train a model with it."
                )
        if isinstance(outcome, Events):
            own = outcome.horizon, fold(outcome.names[-1])
            if (aim.horizon or own[0], fold(aim.positive or own[1])) != own:
                raise InputError(
                    f"This model is about the event {outcome.names[-1]!r} by {own[0]:g}. Leave out "
                    "--horizon and --positive, or train a model with them."
                )
        if aim.tolerance in (None, outcome.aim.tolerance):
            return self
        models = {
            key: replace(model, outcome=model.outcome.aimed(aim))
            for key, model in self._distinct().items()
        }
        by_site = {site: models[model.sha256] for site, model in self.by_site.items()}
        return replace(self, by_site=by_site, certified_at=(), aims=Aims())

    def model_for(self, site: str | None) -> Model:
        return self.by_site[self._entry(site)]

    def calibration_for(self, site: str | None) -> Calibration:
        if isinstance(self.outcome, Numbers):
            raise InputError(
                "This model predicts a number, and has no probabilities. Ask for none."
            )
        if not self.calibrations:
            raise InputError(
                "This model cannot give probabilities, because it was saved without a calibration: "
                "it is from 0.3 or earlier, converted, or from one of the paper's algorithms or "
                "oracles. Train it again, or fit one with `collab-pac certify --recalibrate`."
            )
        return self.calibrations[self._entry(site)]

    def fitted_for(self, site: str) -> Fitted:
        """A site that a personalized model does not know gets that of its most typical site."""
        if self.mode is Mode.PERSONALIZED and not self.known_as(site):
            by_bias = sorted(
                self.by_site, key=lambda s: np.ptp(getattr(self.by_site[s].rule, "bias", 0))
            )
            site = by_bias[len(by_bias) // 2]
        return Fitted(self.model_for(site), self.calibrations.get(self._entry(site)))

    def facts(self, key: Callable[[str], str]) -> ColumnFacts:
        """What it remembers of its training rows, with names as that `key` spells them."""
        readings, models = self.readings.values(), self._distinct().values()
        numbers = merged((key(name), its) for r in readings for name, its in r.usual.items())
        levels = {
            key(column): {key(level): 1 for model in models for level in model.levels(column)}
            for column in self.columns
        }
        return ColumnFacts(numbers, levels)

    def _entry(self, site: str | None) -> str:
        if self.mode is Mode.CENTRALIZED or (site is None and len(self.by_site) == 1):
            return next(iter(self.by_site))
        site = self.known_as(site) or site
        if site is None or site not in self.by_site:
            problem = "This model is personalized" if site is None else f"There is no site {site!r}"
            raise InputError(
                f"{problem}. With --site or --site-column, choose from "
                f"{listing(map(repr, self.by_site), 20)}."
            )
        return site

    def known_as(self, site: str | None) -> str | None:
        """The run's own name for a site, if it had that site."""
        alike = [name for name in self.by_site if site and fold(name) == fold(site)]
        return site if site in self.by_site else alike[0] if len(alike) == 1 else None

    @property
    def columns(self) -> set[str]:
        return {name for model in self.by_site.values() for name in model.columns}

    def to_json(self) -> str:
        distinct = self._distinct()
        index = {sha256: i for i, sha256 in enumerate(distinct)}
        oldest = 2 if any(map(_is_beyond_format_1, distinct.values())) else 1
        readings = {site: reading.to_json() for site, reading in self.readings.items()}
        fitted = {site: asdict(found) for site, found in self.calibrations.items()}
        has_aims = self.aims != Aims()
        content = {
            "format": FORMAT
            if has_aims or type(self.outcome) is not Classes
            else 3
            if readings
            else oldest,
            "mode": self.mode,
            "model_sha256": self.sha256,
            "certified_at": self.certified_at,
            **({"targets": self.aims.to_json()} if has_aims else {}),
            **({"missing": self.missing} if self.missing else {}),
            **({"readings": readings} if readings else {}),
            **({"calibrations": fitted} if fitted else {}),
            "sites": {site: index[model.sha256] for site, model in self.by_site.items()},
            "models": [
                json_format.MessageToDict(encode_model(m), preserving_proto_field_name=True)
                for m in distinct.values()
            ],
        }
        return json.dumps(content | {_DIGEST: _content_digest(json.dumps(content))})

    @classmethod
    def load(cls, path: Path) -> "Predictor":
        """Read a run's folder, or its model.json."""
        path = path / MODEL_FILE if path.is_dir() else path
        remedy = "Give the folder of a finished run, or finish it with `collab-pac run --resume`."
        with explained(f"Cannot read {path}", remedy):
            if path.stat().st_size > _MAX_FILE_BYTES:
                raise InputError(f"{path} is over 1 GiB. Use a {MODEL_FILE} that collab-pac wrote.")
            content = path.read_bytes()
        try:
            return cls._from_json(content)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
            raise InputError(
                f"{path} is malformed, or is no model. Give a run's folder first, then the table."
            ) from None

    @classmethod
    def _from_json(cls, content: bytes) -> "Predictor":
        saved = json.loads(content)
        if saved["format"] not in range(1, FORMAT + 1):
            raise InputError(
                f"It has format {saved['format']!r}, and this version reads up to format "
                f"{FORMAT}. Upgrade collab-pac."
            )
        # 0.3 wrote no digest, and nothing else of these.
        is_sealed = saved["format"] > 2 or saved.keys() & {
            _DIGEST,
            "readings",
            "calibrations",
            "targets",
        }
        if is_sealed and saved.get(_DIGEST) != _content_digest(content):
            raise _altered()
        try:
            messages = [json_format.ParseDict(m, model_pb2.Model()) for m in saved["models"]]
        except json_format.Error as error:
            raise ValueError(error) from None
        models = [decode_model(message) for message in messages]
        by_site = {site: models[index] for site, index in saved["sites"].items()}
        missing = {site: [*map(str, texts)] for site, texts in saved.get("missing", {}).items()}
        certified_at = tuple(map(str, saved["certified_at"]))
        readings = {s: SiteReading.from_json(r) for s, r in saved.get("readings", {}).items()}
        fitted = saved.get("calibrations", {})
        calibrations = {
            site: by_site[site]
            .outcome.as_classes()
            .calibration(its["slope"], tuple(its["offsets"]))
            for site, its in fitted.items()
        }
        aims = Aims.from_json(saved.get("targets", {}))
        predictor = cls(
            Mode(saved["mode"]), by_site, certified_at, missing, readings, calibrations, aims
        )
        if predictor.sha256 != saved["model_sha256"]:
            raise _altered()
        return predictor

    def _distinct(self) -> dict[str, Model]:
        return {model.sha256: model for model in self.by_site.values()}


def _is_beyond_format_1(model: Model) -> bool:
    members = model.rule.members if isinstance(model.rule, Vote) else (model,)
    return model.case.is_ignored or any(member.encoder.hinges for member in members)


def _content_digest(text: str | bytes) -> str:
    """Of all that a file says, whatever its layout, its order of keys, or its way to write 1.0.

    The model's own hash covers less: it is the same however its sites wrote their tables.
    """
    content = json.loads(text, parse_int=float)
    content.pop(_DIGEST, None)
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _altered() -> InputError:
    return InputError(
        "The model does not match its hash, so it is not the one that was tested. "
        "Restore the original file."
    )
