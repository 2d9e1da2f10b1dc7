"""One group's changes and weights, from a gain's JSON. Bands are indexed by time, across and down."""

import numpy as np

from tests.filters.plain.frames import bands_of, dct_matrix, near, patches_of
from ungrain.filters.analysis.noise_kernels import REGIONS
from ungrain.filters.analysis.noise_model import CURVE, CURVE_START, CURVE_STEP, MAP
from ungrain.filters.collaborative.gain import ENERGY_FLOOR, LEVELS, MEAN_ENERGY, WEIGHT_OCTAVES


def rough_log(value):
    """The base-2 logarithm at powers of two, and straight lines between them."""
    octave = np.floor(np.log2(value))
    return octave + value / 2**octave - 1


def rough_power(logarithm):
    return 2 ** np.floor(logarithm) * (1 + logarithm % 1)


def _energies(noisy, guide):
    found = {"residual": (noisy - guide) ** 2 + ENERGY_FLOOR}
    for prefix, total, bands in (("", "band_total", noisy), ("guide_", "guide_total", guide)):
        own = bands**2 + ENERGY_FLOOR
        own[0, 0, 0] = MEAN_ENERGY
        found |= {f"{prefix}own": own, f"{prefix}near": near(own), f"{prefix}wide": near(near(own))}
        found[total] = own.sum((1, 2), keepdims=True)
    ac = found["guide_own"][1:].sum(0)
    found |= {"ac": ac, "ac_near": near(ac), "ac_total": ac.sum()}
    found |= {"dc": found["guide_own"][0], "dc_near": found["guide_near"][0]}
    return found | {"slower": np.roll(found["guide_near"], 1, 0)}


def _outputs(network, inputs, bands):
    values = np.stack([np.broadcast_to(inputs[name], (8, 8, 8))[bands] for name in network["inputs"]], -1)
    for number, layer in enumerate(map(np.array, network["layers"])):
        values = (values.clip(0) if number else values) @ layer[:, :-1].T + layer[:, -1]
    return values.clip(0, 1)


def local_sigma(model, brightness, x, y):
    """`x` and `y` are fractions of the plane's size. The three may be arrays."""
    curve, regions = model[CURVE], model[MAP].reshape(REGIONS, REGIONS)
    by_column, by_row = (
        np.maximum(1 - np.abs(np.clip(np.asarray(at)[..., None] * REGIONS - 0.5, 0, REGIONS - 1) - range(REGIONS)), 0)
        for at in (x, y)
    )
    level = np.interp(np.clip(brightness, 0, 255), np.arange(len(curve)) * CURVE_STEP, curve)
    return level * (by_row @ regions * by_column).sum(-1)


def shrink(gain, noise_threshold, patches, guide_patches, model, brightness, place, chroma, members):
    """Each member's change in 8-bit units, and its weight. `model` is a row as `noise_model` describes."""
    level = local_sigma(model, brightness, *place)
    sigmas = model[:CURVE_START].reshape(8, 8).astype(float) * level
    noisy, guide = (
        np.tensordot(dct_matrix(), bands_of(each), 1) / sigmas
        for each in (patches, guide_patches if gain["guided"] else patches)
    )
    energies = _energies(noisy, guide) | {"level": np.clip(level, *LEVELS)}
    band, u, dy = np.ogrid[:8, :8, :8]
    inputs = {name: rough_log(energy) for name, energy in energies.items()}
    inputs |= {"frequency": u + dy, "band": band, "chroma": chroma, "members": members}

    outputs = np.concatenate([_outputs(gain["dc"], inputs, slice(1)), _outputs(gain["ac"], inputs, slice(1, 8))])
    outputs[((band > 0) & (energies["guide_total"] <= noise_threshold)).ravel()] = 0
    kept, share = outputs[..., 0], outputs[..., 1] if outputs.shape[-1] > 1 else 0
    kept[0, 0, 0] = 1  # the group's mean
    change = np.tensordot(dct_matrix().T, (1 - kept) * (share * guide - noisy), 1)

    constant, by_kept, by_removed = gain["weighting"]
    octaves = constant + by_kept * rough_log((kept**2).sum()) + by_removed * rough_log((change**2).sum((1, 2)) + 1)
    return patches_of(change * sigmas), np.rint(rough_power(octaves.clip(*WEIGHT_OCTAVES)))
