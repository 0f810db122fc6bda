"""The experiments of PrivAgriVolt, with rendered shade."""

from leafcoop.studies.agrivolt.report import AgrivoltStudy
from leafcoop.studies.agrivolt.study import study_agrivolt

__all__ = ["AgrivoltStudy", "study_agrivolt"]
