"""Simulation rounds: who takes part, and their batches for any framework."""

from tff_clientdata.rounds.cohort import Cohort
from tff_clientdata.rounds.loop import cohorts
from tff_clientdata.rounds.pooled import pooled_batches
from tff_clientdata.rounds.tff_sampling import build_uniform_sampling_fn

__all__ = ["Cohort", "build_uniform_sampling_fn", "cohorts", "pooled_batches"]
