"""Farms train one crop-disease diagnoser together, without sharing photos."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from leafcoop.api import Adaptation as Adaptation
    from leafcoop.api import Model as Model
    from leafcoop.api import Training as Training
    from leafcoop.api import load as load
    from leafcoop.api import train as train
    from leafcoop.auditing.results import Audit as Audit
    from leafcoop.auditing.run import audit as audit
    from leafcoop.config import Recipe as Recipe
    from leafcoop.demo.run import Demo as Demo
    from leafcoop.demo.run import run_demo as run_demo
    from leafcoop.domain_gap.findings import Gap as Gap
    from leafcoop.domain_gap.run import gap as gap
    from leafcoop.errors import LeafcoopError as LeafcoopError
    from leafcoop.errors import Problem as Problem
    from leafcoop.export.run import Export as Export
    from leafcoop.export.runtime import ExportedModel as ExportedModel
    from leafcoop.export.runtime import load_exported as load_exported
    from leafcoop.export.server import Server as Server
    from leafcoop.export.server import serve as serve
    from leafcoop.model.diagnosis import Diagnosis as Diagnosis
    from leafcoop.model.mask_scores import MaskScores as MaskScores
    from leafcoop.model.scores import Scores as Scores
    from leafcoop.network.farm.commands import FarmStatus as FarmStatus
    from leafcoop.network.farm.commands import Preview as Preview
    from leafcoop.network.farm.commands import farm_status as farm_status
    from leafcoop.network.farm.commands import join_farm as join_farm
    from leafcoop.network.farm.commands import preview_farm as preview_farm
    from leafcoop.network.hub.commands import Hub as Hub
    from leafcoop.network.hub.commands import HubStatus as HubStatus
    from leafcoop.privacy.budget import Budget as Budget
    from leafcoop.privacy.budget import privacy_budget as privacy_budget
    from leafcoop.privacy.statement import Statement as Statement
    from leafcoop.progress import show_progress as show_progress
    from leafcoop.report.findings import Findings as Findings
    from leafcoop.shade.run import Shading as Shading
    from leafcoop.shade.run import estimate_shade as estimate_shade
    from leafcoop.shade.run import render_shade as render_shade
    from leafcoop.studies.agrivolt import study_agrivolt as study_agrivolt
    from leafcoop.studies.ddd import study_ddd as study_ddd
    from leafcoop.studies.rice import study_rice as study_rice
    from leafcoop.studies.transfer import study_transfer as study_transfer
    from leafcoop.tasks.classification.evaluation import Evaluation as Evaluation
    from leafcoop.tasks.segmentation.evaluation import MaskEvaluation as MaskEvaluation

# Imported on first use, so that `leafcoop --help` does not wait for NumPy.
_MODULES = {
    "Adaptation": "api",
    "Audit": "auditing.results",
    "Budget": "privacy.budget",
    "Demo": "demo.run",
    "Diagnosis": "model.diagnosis",
    "Evaluation": "tasks.classification.evaluation",
    "Export": "export.run",
    "ExportedModel": "export.runtime",
    "FarmStatus": "network.farm.commands",
    "Findings": "report.findings",
    "Gap": "domain_gap.findings",
    "Hub": "network.hub.commands",
    "HubStatus": "network.hub.commands",
    "LeafcoopError": "errors",
    "MaskEvaluation": "tasks.segmentation.evaluation",
    "MaskScores": "model.mask_scores",
    "Model": "api",
    "Preview": "network.farm.commands",
    "Problem": "errors",
    "Recipe": "config",
    "Scores": "model.scores",
    "Server": "export.server",
    "Shading": "shade.run",
    "Statement": "privacy.statement",
    "Training": "api",
    "audit": "auditing.run",
    "estimate_shade": "shade.run",
    "farm_status": "network.farm.commands",
    "gap": "domain_gap.run",
    "join_farm": "network.farm.commands",
    "load": "api",
    "load_exported": "export.runtime",
    "preview_farm": "network.farm.commands",
    "privacy_budget": "privacy.budget",
    "render_shade": "shade.run",
    "run_demo": "demo.run",
    "serve": "export.server",
    "show_progress": "progress",
    "study_agrivolt": "studies.agrivolt",
    "study_ddd": "studies.ddd",
    "study_rice": "studies.rice",
    "study_transfer": "studies.transfer",
    "train": "api",
}
__all__ = list(_MODULES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'leafcoop' has no attribute {name!r}")
        return getattr(import_module(f"leafcoop.{_MODULES[name]}"), name)
