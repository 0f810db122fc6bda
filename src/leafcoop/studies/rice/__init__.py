"""The experiments of "Federated Learning for Heterogeneous Multi-Site Crop Disease Diagnosis"."""

from leafcoop.studies.rice.report import RiceStudy
from leafcoop.studies.rice.study import study_rice

__all__ = ["RiceStudy", "study_rice"]
