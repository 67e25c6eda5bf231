"""gpuplan's engine. The public Python API is `gpuplan_engine.api`; the rest may change."""

__version__ = "0.2.0"
