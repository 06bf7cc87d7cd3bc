"""Pickles of every public class in each format, with the answers that they gave when written.

Never rewrite a released format's folder. For a new one: python -m tests.saved.pickles FOLDER
"""

import copy
import json
import pickle
import sys
from pathlib import Path

import joblib

import gpukmeans
from tests.saved import MATRIX, TABLE, answers, as_json, fitted_models

METRICS = ("euclidean", "manhattan", "cosine")  # `fitted_models` has the fourth


def public_objects():
    return {
        **fitted_models(),
        **{name: gpukmeans.KMeans(3, metric=name, random_state=0).fit(MATRIX) for name in METRICS},
        "unfitted": gpukmeans.KMeans(5, metric="cosine"),
        "KSelection": gpukmeans.select_k(MATRIX, [2, 3], random_state=0),
        "BatchedResult": gpukmeans.kmeans_batched(MATRIX.to_numpy()[None], 3, random_state=0),
        "DeviceError": gpukmeans.DeviceError("No GPU."),
    }


def all_answers(value):
    if isinstance(value, tuple):
        return as_json(value._asdict())
    if hasattr(value, "best_model"):
        return [repr(value), *map(all_answers, value.models.values())]
    if not hasattr(value, "n_features_in_"):
        return repr(value)
    seen = answers(value)
    seen["transform"] = value.transform(TABLE if hasattr(value, "column_kinds_") else MATRIX)
    if hasattr(value, "partial_fit"):
        seen["continued"] = answers(copy.deepcopy(value).partial_fit(MATRIX))
    return as_json(seen)


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    objects = public_objects()
    joblib.dump(objects, folder / "all.joblib")
    for protocol in 0, 5:
        (folder / f"all.protocol-{protocol}").write_bytes(pickle.dumps(objects, protocol))
    lines = (f'"{name}": {json.dumps(all_answers(value))}' for name, value in objects.items())
    (folder / "all.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
