"""The paper's two settings."""

from enum import StrEnum


class Mode(StrEnum):
    CENTRALIZED = "centralized"  # one model for all sites
    PERSONALIZED = "personalized"  # a model for each
