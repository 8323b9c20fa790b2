"""Prognostic scores and nomograms, their validation, and hyperprogression."""

from tgisim.prognostic._baseline import baseline_table

__all__ = ["baseline_table"]
