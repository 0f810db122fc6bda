"""How well a model does at a site that it has never seen, before and after `adapt`."""

from leafcoop.studies.transfer.report import TransferStudy
from leafcoop.studies.transfer.study import study_transfer

__all__ = ["TransferStudy", "study_transfer"]
