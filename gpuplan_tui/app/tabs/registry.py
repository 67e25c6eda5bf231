"""The tabs. Each has a fixed key, from its place in `ORDER`, whichever others exist."""

from collections.abc import Callable, Mapping

from gpuplan_engine.schema.settings import TAB_NAMES

from .base import Tab

ORDER = TAB_NAMES
FIRST, FIRST_IN_DEMO = "estimate", "monitor"

Tabs = Mapping[str, Callable[[], Tab]]


def _doctor() -> Tab:
    from .doctor.tab import DoctorTab

    return DoctorTab()


def _monitor() -> Tab:
    from .monitor.tab import MonitorTab

    return MonitorTab()


def _transfer() -> Tab:
    from .transfer.tab import TransferTab

    return TransferTab()


def _estimate() -> Tab:
    from .estimate.tab import EstimateTab

    return EstimateTab()


def _plan() -> Tab:
    from .plan.tab import PlanTab

    return PlanTab()


def _review() -> Tab:
    from .review.tab import ReviewTab

    return ReviewTab()


TABS: Tabs = {
    "doctor": _doctor,
    "monitor": _monitor,
    "transfer": _transfer,
    "estimate": _estimate,
    "plan": _plan,
    "review": _review,
}
