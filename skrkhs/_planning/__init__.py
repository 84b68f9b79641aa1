"""Every size and solver decision of a fit, made before any expensive work.

`plan_fit` is the only entry point. Each family of models has a module with its
`FitSettings`, its `FitPlan`, and the rules that lead from one to the other.
"""

from .base import FitPlan, FitSettings, plan_fit

__all__ = ["FitPlan", "FitSettings", "plan_fit"]
