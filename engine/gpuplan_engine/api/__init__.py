"""The public Python API: a function for most commands, a request in and a report out.

Only the names in `__all__` are promised to stay. docs/python-api.md has examples.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..core.cancel import CancelToken
    from ..core.errors import Cancelled, GpuplanError, InputError, MissingError
    from ..jobs.session import Session
    from ..schema.bench import TransferReport, TransferRequest
    from ..schema.benchmarks import BenchmarkReport, BenchmarkRequest
    from ..schema.cards import (
        BundleReport,
        BundleRequest,
        CompareReport,
        CompareRequest,
        SaveCardReport,
        SaveCardRequest,
        ValidateReport,
        ValidateRequest,
    )
    from ..schema.common import Notice, Progress
    from ..schema.doctor import DoctorReport, DoctorRequest
    from ..schema.dry_run import DryRunReport, DryRunRequest
    from ..schema.estimate import EstimateReport, EstimateRequest
    from ..schema.gpus import Gpu, GpuList
    from ..schema.measuring import ComparisonReport, ResultsRequest, RunsRequest
    from ..schema.monitor import ProcessesReport, ProcessesRequest
    from ..schema.oom import OomReport, OomRequest
    from ..schema.plan import PlanReport, PlanRequest
    from ..schema.prices import PricesReport, PricesRequest, RefreshReport, RefreshRequest
    from ..schema.profiles import ProfileReport, ProfileRequest
    from ..schema.review import AnalyzeReport, AnalyzeRequest
    from ..schema.serving import KvCacheReport, KvCacheRequest
    from ..schema.stages import FilesRequest, StagesReport, WorkflowRequest
    from ..schema.weights import InspectReport, InspectRequest
    from ..schema.workflows import WorkflowsReport, WorkflowsRequest
    from .benchmarking import benchmark
    from .cards import bundle, compare, save_card, validate
    from .commands import estimate
    from .comparing import compare_results, compare_runs
    from .diagnosing import doctor
    from .dry_running import dry_run
    from .gpus import list_gpus
    from .inspecting import inspect_weights
    from .monitoring import processes
    from .oom import explain_oom
    from .planning import plan
    from .prices import list_prices, refresh_prices
    from .profiling import import_profiles, list_profiles, profile
    from .reviewing import analyze, list_rules, to_sarif
    from .serving import kv_cache
    from .transferring import transfer
    from .weighing import estimate_files, estimate_workflow
    from .workflows import analyze_workflows

__all__ = [
    "AnalyzeReport",
    "AnalyzeRequest",
    "BenchmarkReport",
    "BenchmarkRequest",
    "BundleReport",
    "BundleRequest",
    "CancelToken",
    "Cancelled",
    "CompareReport",
    "CompareRequest",
    "ComparisonReport",
    "DoctorReport",
    "DoctorRequest",
    "DryRunReport",
    "DryRunRequest",
    "EstimateReport",
    "EstimateRequest",
    "FilesRequest",
    "Gpu",
    "GpuList",
    "GpuplanError",
    "InputError",
    "InspectReport",
    "InspectRequest",
    "KvCacheReport",
    "KvCacheRequest",
    "MissingError",
    "Notice",
    "OomReport",
    "OomRequest",
    "PlanReport",
    "PlanRequest",
    "PricesReport",
    "PricesRequest",
    "ProcessesReport",
    "ProcessesRequest",
    "ProfileReport",
    "ProfileRequest",
    "Progress",
    "RefreshReport",
    "RefreshRequest",
    "ResultsRequest",
    "RunsRequest",
    "SaveCardReport",
    "SaveCardRequest",
    "Session",
    "StagesReport",
    "TransferReport",
    "TransferRequest",
    "ValidateReport",
    "ValidateRequest",
    "WorkflowRequest",
    "WorkflowsReport",
    "WorkflowsRequest",
    "analyze",
    "analyze_workflows",
    "benchmark",
    "bundle",
    "compare",
    "compare_results",
    "compare_runs",
    "doctor",
    "dry_run",
    "estimate",
    "estimate_files",
    "estimate_workflow",
    "explain_oom",
    "import_profiles",
    "inspect_weights",
    "kv_cache",
    "list_gpus",
    "list_prices",
    "list_profiles",
    "list_rules",
    "plan",
    "processes",
    "profile",
    "refresh_prices",
    "save_card",
    "to_sarif",
    "transfer",
    "validate",
]

# Where each name lives. It is imported on first use, so that no command pays for another's.
_HOMES = {
    "..core.cancel": "CancelToken",
    "..core.errors": "Cancelled GpuplanError InputError MissingError",
    "..jobs.session": "Session",
    "..schema.bench": "TransferReport TransferRequest",
    "..schema.benchmarks": "BenchmarkReport BenchmarkRequest",
    "..schema.cards": "BundleReport BundleRequest CompareReport CompareRequest "
    "SaveCardReport SaveCardRequest ValidateReport ValidateRequest",
    "..schema.common": "Notice Progress",
    "..schema.doctor": "DoctorReport DoctorRequest",
    "..schema.dry_run": "DryRunReport DryRunRequest",
    "..schema.estimate": "EstimateReport EstimateRequest",
    "..schema.gpus": "Gpu GpuList",
    "..schema.measuring": "ComparisonReport ResultsRequest RunsRequest",
    "..schema.monitor": "ProcessesReport ProcessesRequest",
    "..schema.oom": "OomReport OomRequest",
    "..schema.plan": "PlanReport PlanRequest",
    "..schema.prices": "PricesReport PricesRequest RefreshReport RefreshRequest",
    "..schema.profiles": "ProfileReport ProfileRequest",
    "..schema.review": "AnalyzeReport AnalyzeRequest",
    "..schema.serving": "KvCacheReport KvCacheRequest",
    "..schema.stages": "FilesRequest StagesReport WorkflowRequest",
    "..schema.weights": "InspectReport InspectRequest",
    "..schema.workflows": "WorkflowsReport WorkflowsRequest",
    ".benchmarking": "benchmark",
    ".cards": "bundle compare save_card validate",
    ".commands": "estimate",
    ".comparing": "compare_results compare_runs",
    ".diagnosing": "doctor",
    ".dry_running": "dry_run",
    ".gpus": "list_gpus",
    ".inspecting": "inspect_weights",
    ".monitoring": "processes",
    ".oom": "explain_oom",
    ".planning": "plan",
    ".prices": "list_prices refresh_prices",
    ".profiling": "import_profiles list_profiles profile",
    ".reviewing": "analyze list_rules to_sarif",
    ".serving": "kv_cache",
    ".transferring": "transfer",
    ".weighing": "estimate_files estimate_workflow",
    ".workflows": "analyze_workflows",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names.split():
                found = globals()[name] = getattr(importlib.import_module(module, __name__), name)
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
