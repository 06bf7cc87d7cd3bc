"""Plots of a clustering. Each function takes and returns Matplotlib axes."""

from importlib.util import find_spec

if not (find_spec("matplotlib") and find_spec("jinja2")):
    raise ImportError('Plots and reports need Matplotlib and Jinja2: pip install ".[plot]"')

from gpukmeans.plot.curves import choosing_k, convergence
from gpukmeans.plot.heatmap import profiles
from gpukmeans.plot.rows import clusters, silhouettes

__all__ = ["choosing_k", "clusters", "convergence", "profiles", "silhouettes"]
