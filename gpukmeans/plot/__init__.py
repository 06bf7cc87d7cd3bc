"""Plots of a clustering.

They need the extra `plot`, and docs/plots.md says what each draws. `model` is a fitted clustering,
or a `Pipeline` that ends in one. Each draws on the Matplotlib axes `ax`, or on a new figure, and
returns the axes. Of X, only `sample_size` rows are read; see docs/plots.md#large-data.
"""

from importlib.util import find_spec

if not (find_spec("matplotlib") and find_spec("jinja2")):
    raise ImportError('Plots and reports need Matplotlib and Jinja2: pip install ".[plot]"')

from gpukmeans.plot.curves import choosing_k, convergence
from gpukmeans.plot.heatmap import profiles
from gpukmeans.plot.rows import clusters, silhouettes

__all__ = ["choosing_k", "clusters", "convergence", "profiles", "silhouettes"]
