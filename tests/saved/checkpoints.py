"""Checkpoints of fits that were cut off, in each format.

Never rewrite a released format's folder. For a new one: python -m tests.saved.checkpoints FOLDER
"""

import math
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from gpukmeans import KMeans
from gpukmeans.algorithms.callbacks import Callback
from gpukmeans.persistence import checkpoints


def rows(count):
    """Nine overlapping groups, from whole numbers so that they are the same everywhere."""
    i = np.arange(count)
    noise = np.column_stack([i * i % 101 + i * 7 % 89, i * i % 103 + i * 11 % 97])
    return (1 + noise + 130 * np.column_stack([i % 3, i // 3 % 3])) / 8


class Case(NamedTuple):
    parameters: dict
    run: int  # from 1; the fit is cut off in this run, stage and iteration of that stage
    stage: str
    iteration: int
    n_rows: int = 360

    def model(self, path):
        parameters = {"n_clusters": 7, "random_state": 3} | self.parameters
        if parameters.pop("with_generator", False):
            parameters["random_state"] = np.random.RandomState(3)
        return KMeans(**parameters, checkpoint=path)


CASES = {
    "given-centers": Case({"init": rows(63)[::9], "max_iter": 6}, 1, "iterating", 3),
    "iterating": Case({"with_generator": True}, 1, "iterating", 2),
    "refining": Case({"n_clusters": 13}, 1, "refining", 7),
    "restarts": Case({"init": "random", "n_init": 4, "refine": False}, 3, "iterating", 2),
    "momentum": Case({"metric": "cosine", "max_iter": 30}, 1, "iterating", 3, n_rows=150_000),
    "sample": Case({"max_iter": 30}, 1, "seeding", 3, n_rows=150_000),
    "finished": Case({"n_init": 2}, 3, "iterating", 1),
}


class CutOff(Exception):
    pass


def cut_off(case, path):
    """Leave the file that a kill would, and return whether the fit was still going."""
    now = {"callback": None, "run": 0}

    def begin(callback, stage):
        now["callback"] = now["callback"] or callback
        if callback is now["callback"]:  # the fit of a sample has another
            now.update(run=now["run"] + (stage == "seeding"), stage=stage, iteration=0)

    def step(callback, iteration, centers):
        now["iteration"] += 1
        if (now["run"], now["stage"], now["iteration"]) == case[1:4]:
            raise CutOff

    always = mock.patch.object(checkpoints, "WRITING_SHARE", math.inf)
    with always, mock.patch.multiple(Callback, begin=begin, step=step), suppress(CutOff):
        case.model(path).fit(rows(case.n_rows))
        return False
    return True


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    for name, case in CASES.items():
        assert cut_off(case, folder / f"{name}.zip") == (name != "finished"), name
