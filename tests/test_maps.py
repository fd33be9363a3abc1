"""Maps as a readout, and two readouts side by side, against plain NumPy and SciPy."""

import json

import numpy as np
import pytest
from helpers import FLAGS, SAMPLE, SMALL
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr, t

import pga_nbdev as pga
from pga_nbdev.method.nulls import null_bases

RNG = np.random.default_rng(0)
MAPS = np.eye(32) + 0.4 * RNG.normal(size=(4, 32, 32))
BASIS = RNG.normal(size=(32, 6))
QUICK = {"k": 6, "n_null": 10}
PAIRED = {"n_null": 10, "bootstrap": 5}


@pytest.fixture(scope="module")
def states(folder):
    return pga.extract(folder, cache=False, **SAMPLE)


def top(matrix, k=6):
    return np.linalg.svd(matrix, full_matrices=False).Vh[:k].T


def rho(layer, basis):
    centred = layer.astype(float) - layer.mean(0, dtype=float)
    corrected = centred - centred @ top(centred, 1) @ top(centred, 1).T
    return spearmanr(pdist(corrected, "cosine"), pdist(corrected @ basis, "cosine")).statistic


def read_by(states, readout):
    """The matrix, and the layers as it meets them."""
    matrix = states.unembedding.astype(float)
    if readout == "raw":
        return matrix, states.hidden
    folded = (matrix - matrix.mean(0)) * states.head.gain @ (np.eye(32) - 1 / 32)
    return folded, [*states.hidden[:-1], states.prenorm]


def plain_rho(states, readout="raw", maps=None, basis=None):
    """Layer 0 is left out, as rounding breaks its ties."""
    matrix, layers = read_by(states, readout)
    maps = [*([] if maps is None else maps), *[np.eye(32)] * 4]
    bases = [top(matrix @ each) if basis is None else np.linalg.qr(basis).Q for each in maps[:4]]
    return np.array([rho(layers[i], bases[i]) for i in (1, 2, 3)])


@pytest.mark.parametrize("readout", ["raw", "folded"])
@pytest.mark.parametrize("count", [3, 4])
def test_a_layer_is_read_through_its_map(states, readout, count):
    found = pga.measure(states, maps=MAPS[:count], readout=readout, **QUICK).table
    np.testing.assert_allclose(found.rho[1:], plain_rho(states, readout, MAPS[:count]), atol=1e-4)
    assert not np.allclose(found.rho[1:], plain_rho(states, readout, MAPS.mT[:count]), atol=1e-2)


def test_z_robust_folds_the_norm_in_after_the_maps(states):
    found = pga.measure(states, maps=MAPS, k=6, null="analytic").table
    folded = pga.measure(states, maps=MAPS, readout="folded", k=6, null="analytic").table
    np.testing.assert_allclose(found.z_robust, folded.z, atol=1e-3)
    assert (found.z - found.z_robust).abs().max() > 0.1


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_identities_change_nothing(states, scale):
    found = pga.measure(states, maps=scale * np.tile(np.eye(32), (3, 1, 1)), **QUICK)
    np.testing.assert_allclose(found.table, pga.measure(states, **QUICK).table, atol=1e-3)


def test_maps_work_wherever_a_basis_does(states):
    wanted = pga.measure(states, maps=MAPS, **QUICK).table
    arrays = pga.subspace_pga(states.hidden, states.unembedding, maps=list(MAPS), **QUICK)
    diagnosis = pga.diagnose(states, maps=MAPS, **QUICK)
    tables = [arrays.table, diagnosis.profile.table, pga.mantel(states, maps=MAPS, k=6)]
    for table in tables:
        np.testing.assert_allclose(table.rho[1:], wanted.rho[1:], atol=1e-4)
    control = diagnosis.robustness.query("control == 'folded readout'")
    np.testing.assert_allclose(control.rho[1:], plain_rho(states, "folded", MAPS), atol=1e-4)
    with pytest.raises(pga.PGAError, match="takes no maps"):
        pga.spectral(states, maps=MAPS)


def test_a_run_records_its_maps_and_cached_intervals_go_by_them(folder, pga_command, tmp_path):
    np.save(tmp_path / "maps.npy", MAPS)
    flags = ["--maps", tmp_path / "maps.npy", "--bootstrap", 4, "--out", tmp_path / "run"]
    assert "through maps" in pga_command("measure", folder, *FLAGS, *flags)[1]
    saved = pga.load(tmp_path / "run")
    same, other = (pga.measure(folder, maps=m, bootstrap=4, **SMALL) for m in (MAPS, MAPS[::-1]))
    assert saved.table.equals(same.table) and saved.method() == same.method() != other.method()
    widths = [each.table.z_high - each.table.z_low for each in (same, other)]
    assert not np.allclose(*widths)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"maps": MAPS[:2]}, r"maps must have shape \(4, 32, 32\)"),
        ({"maps": MAPS[:, :, :6]}, r"It has shape \(4, 32, 6\)"),
        ({"maps": MAPS[0]}, r"maps must have shape \(layers, d, d\)"),
        ({"maps": MAPS * np.nan}, "not finite"),
        ({"maps": "maps.npy"}, "numpy.load"),
        ({"maps": MAPS, "basis": BASIS}, "one or the other"),
        ({"maps": MAPS, "readout": "fisher"}, "the fisher readout has none"),
    ],
)
def test_bad_maps_are_refused_before_the_model_runs(folder, passes, given, message):
    with pytest.raises(pga.PGAError, match=message):
        pga.measure(folder, **SMALL, **given)
    assert not passes


def test_a_map_of_too_low_a_rank_is_refused_only_where_it_is_used(states):
    maps = MAPS.astype(np.float32)
    maps[0], maps[2] = 0, BASIS[:, :4] @ BASIS[:, :4].T
    with pytest.raises(pga.PGAError, match="layer 2's map, which is 4"):
        pga.measure(states, maps=maps, layers="1-3", **QUICK)
    assert pga.measure(states, maps=maps, layers="1,3", **QUICK).table.z.notna().all()


def test_a_bad_file_is_named(folder, pga_command, tmp_path):
    np.savez(tmp_path / "lens.npz", MAPS)
    status, _, error = pga_command("measure", folder, *FLAGS, "--maps", tmp_path / "lens.npz")
    assert status == 2 and "Cannot read the maps" in error and "lens.npz" in error


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ({}, {"readout": "folded"}),
        ({}, {"basis": BASIS}),
        ({}, {"maps": MAPS}),
        ({"basis": BASIS}, {"maps": MAPS}),
        ({"maps": MAPS}, {"readout": "raw"}),
        ({"readout": "folded", "maps": MAPS}, {"basis": BASIS}),
    ],
)
def test_two_readouts_meet_the_same_states(states, a, b):
    size = {} if "basis" in a | b else {"k": 6}
    found = pga.compare(states, **a, **{f"{name}_b": b[name] for name in b}, **size, **PAIRED)
    np.testing.assert_allclose(found.a.table.rho[1:], plain_rho(states, **a), atol=1e-4)
    np.testing.assert_allclose(found.b.table.rho[1:], plain_rho(states, **b), atol=1e-4)
    assert found.paired and not any("same weights" in note for note in found.notes)
    first, second, _ = found.heading().splitlines()
    assert first[3:] != second[3:]


def test_the_paired_interval_is_a_jackknife_of_the_difference():
    """With as many groups as contexts, each context is left out once. The null cancels."""
    layer = np.random.default_rng(1).normal(size=(20, 32))
    bases = null_bases(32, 6, 2, 5).astype(float)
    found = pga.compare(layer, basis=bases[0], basis_b=bases[1], n_null=10, bootstrap=20)
    assert found.resamples == 20
    rests = [np.delete(layer, row, axis=0) for row in range(20)]
    left_out = [rho(rest, bases[1]) - rho(rest, bases[0]) for rest in rests]
    half = t.ppf(0.975, 19) * np.sqrt(19 * np.var(left_out))
    delta = rho(layer, bases[1]) - rho(layer, bases[0])
    ends = found.table[["delta_gap_low", "delta_gap", "delta_gap_high"]].iloc[0]
    np.testing.assert_allclose(ends, [delta - half, delta, delta + half], atol=2e-3)


def test_z_robust_does_not_fold_away_the_difference_that_was_asked_about(states):
    found = pga.compare(states, readout_b="folded", k=6, null="analytic", bootstrap=5)
    np.testing.assert_allclose(found.table.delta_z_robust, found.table.delta_z, atol=1e-3)
    assert found.table.delta_z.abs().max() > 0.1 and "gain folded" not in found.method()
    alone = pga.measure(states, k=6, null="analytic")
    np.testing.assert_allclose(found.a.table.z_robust, alone.table.z_robust, atol=1e-3)


def test_the_model_runs_once_and_only_for_a_request_that_is_sound(folder, passes):
    given = SMALL | PAIRED | {"cache": False}
    for slip, message in [
        ({"maps_b": MAPS[:2]}, "maps_b must have shape"),
        ({"basis_b": BASIS.T}, "basis_b has shape"),
        ({"basis_b": BASIS[:, :3]}, "the basis has 3 columns"),
        ({"readout_b": "fisher", "maps_b": MAPS}, "has none"),
    ]:
        with pytest.raises(pga.PGAError, match=message):
            pga.compare(folder, **given, **slip)
    assert not passes
    pga.compare(folder, maps_b=MAPS, **given)
    assert len(passes) == 40


def test_the_command_line_compares_readouts(folder, pga_command, tmp_path):
    np.save(tmp_path / "maps.npy", MAPS)
    np.save(tmp_path / "basis.npy", BASIS)
    arguments = ["compare", folder, *FLAGS, "--bootstrap", 5, "--format", "json"]
    for flags, given in [
        (["--basis-b", tmp_path / "basis.npy"], {"basis_b": BASIS}),
        (["--readout-b", "embedding"], {"readout_b": "embedding"}),
        (["--maps-b", tmp_path / "maps.npy", "--out", tmp_path / "run"], {"maps_b": MAPS}),
    ]:
        wanted = pga.compare(folder, **SMALL | PAIRED | given)
        assert json.loads(pga_command(*arguments, *flags)[1]) == wanted.to_dict()
    assert repr(pga.Comparison.load(tmp_path / "run")) == repr(wanted)
