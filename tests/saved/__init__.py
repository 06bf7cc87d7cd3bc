"""Files of each format version, with the answers that their models gave when they were written.

Never rewrite a released version's folder. For a new version: python -m tests.saved
"""

import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from gpukmeans import KMeans, MiniBatchKMeans, MixedKMeans, VDMEncoder

FOLDER = Path(__file__).parent
ROWS = np.arange(24)
MATRIX = pd.DataFrame({"x": ROWS % 3 * 10 + ROWS / 8, "高": ROWS % 5 + 1}, dtype=np.float32)
TABLE = pd.DataFrame(
    {
        "id": ROWS,
        "mass": [*(ROWS[1:] % 2 * 50 + ROWS[1:] / 4).tolist(), "refused"],
        "色泽": ["青绿", "乌黑", "青绿", None] * 6,
        "code": [1, 2.5, np.inf] * 8,
        "size": pd.Categorical(["S", "L", "M", "L"] * 6, ["S", "M", "L"], ordered=True),
        "day": [date(2024, 1, 1) + timedelta(days=row * row) for row in range(24)],
        "seen": pd.to_datetime(ROWS % 7, unit="h", utc=True).tz_convert("Asia/Tokyo"),
        "paid": ROWS % 4 // 3,
        "spent": 2.0 ** (ROWS % 23),
    }
)
COLUMNS = {"categorical": ["code"], "numeric": ["mass"]}


def fitted_models():
    return {
        "KMeans": KMeans(
            3, init=[[0, 1], [10, 1], [20, 1]], metric="minkowski", p=1.5, random_state=7
        ).fit(MATRIX),
        "MiniBatchKMeans": MiniBatchKMeans(
            3, batch_size=8, max_iter=1, reassignment_ratio=0.9, random_state=0
        ).fit(MATRIX),
        "MixedKMeans": MixedKMeans(
            2, n_init=1, random_state=np.random.RandomState(1), column_weights={"day": 2}, **COLUMNS
        ).fit(TABLE),
        "VDMEncoder": VDMEncoder(smoothing=0.5, **COLUMNS).fit(TABLE, ["a", "b", "b"] * 8),
    }


def answers(model):
    """Return all that a user can see of a model, as JSON would."""
    X = TABLE if hasattr(model, "column_kinds_") else MATRIX
    seen = {name: getattr(model, name) for name in dir(model) if name[0] != "_" == name[-1]}
    seen |= model.get_params() | {"transform": model.transform(X[:4])}
    if isinstance(generator := seen.get("random_state"), np.random.RandomState):
        _, key, *rest = generator.get_state()
        seen["random_state"] = [key.sum(), *rest]
    if hasattr(model, "describe"):
        seen["describe"] = model.describe().to_dict("list")
    return as_json(seen)


def as_json(seen):
    text = json.dumps(seen, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    return json.loads(text, parse_constant=str)
