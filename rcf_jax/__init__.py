"""Robust collaborative filtering on JAX."""

from rcf_jax._version import __version__
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.loading import load
from rcf_jax.data.simulated_clicks import simulate_clicks
from rcf_jax.data.splits import Split, split
from rcf_jax.data.synthetic import generate
from rcf_jax.errors import DivergenceError, InputError
from rcf_jax.evaluation.perturbation import perturb
from rcf_jax.evaluation.results import Result, evaluate
from rcf_jax.fitting import fit
from rcf_jax.methods.method import METHODS, Method, Remark, register
from rcf_jax.serving.explaining import Explanation
from rcf_jax.serving.model import Model, restore
from rcf_jax.settings import setting
from rcf_jax.studies.auditing import Audit, audit
from rcf_jax.studies.cleaning import Cleaned, clean
from rcf_jax.studies.comparing import Comparison, compare
from rcf_jax.studies.lab.ablating import Ablation, ablate
from rcf_jax.studies.lab.grid import Stress, stress
from rcf_jax.studies.reranking import Reranking, rerank
from rcf_jax.studies.running import Run, run
from rcf_jax.studies.satisfying.weighing import Satisfaction, satisfaction
from rcf_jax.studies.tuning import Tuning, tune
from rcf_jax.training.devices import cache_compilations, use_accelerator
from rcf_jax.training.hosts import join_cluster, join_hosts
from rcf_jax.training.mesh import use_devices

__all__ = [
    "METHODS",
    "Ablation",
    "Audit",
    "Cleaned",
    "Comparison",
    "DivergenceError",
    "Explanation",
    "InputError",
    "Interactions",
    "Method",
    "Model",
    "Remark",
    "Reranking",
    "Result",
    "Run",
    "Satisfaction",
    "Split",
    "Stress",
    "Tuning",
    "__version__",
    "ablate",
    "audit",
    "cache_compilations",
    "clean",
    "compare",
    "evaluate",
    "fit",
    "generate",
    "join_cluster",
    "join_hosts",
    "load",
    "perturb",
    "register",
    "rerank",
    "restore",
    "run",
    "satisfaction",
    "setting",
    "simulate_clicks",
    "split",
    "stress",
    "tune",
    "use_accelerator",
    "use_devices",
]
