import json

import numpy as np
import pytest

from tests.filters.clips import texture
from ungrain.filters.restoration.specks.classifier import WEIGHTS_FILE, classifier_weights


def error_rate(weights, samples):
    hidden = weights[:-1].reshape(-1, samples.features.shape[1] + 2)
    logits = (samples.features @ hidden[:, :-2].T + hidden[:, -2]).clip(0) @ hidden[:, -1] + weights[-1]
    return np.average((logits > 0) != samples.is_dirt, weights=samples.energies)


def test_the_shipped_classifier_suits_the_features_and_a_few_steps_fit_a_new_one(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from fitting.data.pictures import Material
    from fitting.dirt import fit

    material = Material([texture(300, 300, seed).clip(0, 255)[..., None].repeat(3, 2) for seed in range(3)], [])
    samples = fit.gather(material, 6, 0)
    assert 0.1 < samples.is_dirt.mean() < 0.9
    monkeypatch.setattr(fit, "FOLDER", tmp_path)
    monkeypatch.setattr(fit, "gather", lambda *_: samples)
    fit.fit(material, 6, 60, 0)
    layers = json.loads((tmp_path / WEIGHTS_FILE).read_text())
    for weights in (classifier_weights(), np.append(layers["hidden"], layers["bias"])):
        assert error_rate(weights, samples) < 0.15
