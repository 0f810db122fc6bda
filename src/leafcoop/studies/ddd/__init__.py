"""The experiments of "DDD: Discriminative Difficulty Distance for plant disease diagnosis"."""

from leafcoop.studies.ddd.report import DddStudy
from leafcoop.studies.ddd.study import study_ddd

__all__ = ["DddStudy", "study_ddd"]
