"""The fitting code, end to end on a tiny clip, so that a change to the stages cannot break it unnoticed."""

import json

import numpy as np
import pytest

from fitting import nlmeans
from fitting.gains.capture import Recorder
from tests.filters.support import footage
from ungrain.filters.collaborative.presets import PRESET_TABLE
from ungrain.filters.options import Options


def pair(side, frames):
    random = np.random.default_rng(0)
    clean = [footage(random, frames, size, size, noise=0).astype(np.uint8) for size in (side, side // 2, side // 2)]
    return clean, [(plane + random.normal(0, 8, plane.shape)).clip(0, 255).round().astype(np.uint8) for plane in clean]


def test_the_shipped_gain_scores_on_what_was_recorded_and_a_few_steps_fit_a_new_one():
    pytest.importorskip("torch")
    from fitting.gains import samples, train
    from fitting.gains.fit import FOLDER, SHAPES
    from fitting.gains.model import Pass
    from ungrain.filters.collaborative.gain import Gain

    clean, noisy = pair(96, 9)
    seen = Recorder(PRESET_TABLE["base"], 96)(noisy)
    errors = [np.std(each[0][4].astype(float) - clean[0][4]) for each in (noisy, [seen[0].guide])]
    assert errors[1] < errors[0] / 2, "the second pass was not given the first one's estimate"
    data = [samples.cut(seen[at], clean, noisy, at, 96, np.random.default_rng(at)) for at in range(3)]

    shape = SHAPES["second-small"]
    shipped = Pass(shape, data[0])
    shipped.load(json.loads((FOLDER / "second-small.json").read_text()))
    untrained, fitted = (train.train(shape, data, steps, 2) for steps in (2, 25))
    assert train.evaluate(shipped, data) > 36  # the noisy clip has 30
    assert train.evaluate(fitted, data) > train.evaluate(untrained, data) + 1
    assert Gain.from_json(fitted.as_json()).guided


def test_a_trial_of_nlmeans_scores_the_weights_that_it_is_given():
    trial = nlmeans.Trial(Options(algorithm="nlmeans-hq"), [pair(256, 3)])
    assert trial.score(trial.stored) > trial.score(trial.stored._replace(sharpness=100)) + 2
