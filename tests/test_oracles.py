"""Each further statistic against an outside implementation."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from scipy.stats import entropy, spearmanr
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import NearestNeighbors

from pga_nbdev.analyses.divergence import orthogonal_pga, pairwise_jsd
from pga_nbdev.analyses.mantel import mantel_test
from pga_nbdev.analyses.spectral import spectral_metrics
from pga_nbdev.method.components import components
from pga_nbdev.method.nulls import null_bases
from pga_nbdev.reproduction.toys import HiddenMarkov

DEVICES = pytest.mark.parametrize("device", ["cpu", "torch-cpu"])


@DEVICES
def test_mantel_against_scikit_bio(device):
    from skbio.stats.distance import mantel as theirs

    rng = np.random.default_rng(0)
    points = rng.normal(size=(30, 4))
    a, b = pdist(points).round(1), pdist(0.4 * points + rng.normal(size=(30, 4)))
    rho, p, _ = theirs(squareform(a), squareform(b), method="spearman", permutations=4000, seed=0)
    ours = mantel_test(a, b, 4000, device=device)
    assert 0.02 < p < 0.9  # so that the comparison of p can fail
    assert ours[0] == pytest.approx(rho, abs=1e-6) and ours[1] == pytest.approx(p, abs=0.04)


@DEVICES
@pytest.mark.parametrize(
    ("n", "vocab", "concentration"), [(37, 1300, 0.01), (5, 50_000, 1.0), (17, 3, 0.3)]
)
def test_jsd_against_scipy(device, n, vocab, concentration):
    probabilities = np.random.default_rng(0).dirichlet(np.full(vocab, concentration), n)
    assert pairwise_jsd(probabilities, device) == pytest.approx(
        pdist(probabilities, "jensenshannon") ** 2, abs=3e-6
    )


def test_beliefs_against_hmmlearn():
    CategoricalHMM = pytest.importorskip("hmmlearn.hmm").CategoricalHMM
    rng = np.random.default_rng(0)
    process, theirs = HiddenMarkov.random(5, rng), CategoricalHMM(5, n_features=16)
    theirs.startprob_, theirs.transmat_, theirs.emissionprob_ = (
        np.full(5, 0.2),
        process.transition,
        process.emission,
    )
    sequences = process.sample(6, 32, rng)
    assert np.allclose(
        process.beliefs(sequences), [theirs.predict_proba(s[:, None])[-1] for s in sequences]
    )
    following = [theirs.score(np.append(sequences[0], symbol)[:, None]) for symbol in range(16)]
    assert np.allclose(
        process.predictions(sequences)[0],
        np.exp(np.array(following) - theirs.score(sequences[0][:, None])),
    )


@pytest.mark.parametrize("shape", [(300, 120), (120, 300)])
def test_spectral_metrics_against_scikit_learn(shape):
    states = 1 + np.random.default_rng(0).normal(size=shape) / np.arange(1, shape[1] + 1) ** 0.7
    pca, cosines = PCA(min(shape) - (shape[0] < shape[1])).fit(states), cosine_similarity(states)
    share, singular = pca.explained_variance_ratio_, pca.singular_values_
    near = NearestNeighbors(n_neighbors=2).fit(states).kneighbors()[0]
    x = np.sort(np.log(near[:, 1] / near[:, 0]))[: int(0.9 * shape[0])]
    y = -np.log(1 - np.arange(1, len(x) + 1) / shape[0])
    wanted = {
        "rankme": np.exp(entropy(singular)),
        "effective_rank": np.exp(entropy(share)),
        "stable_rank": 1 / share[0],
        "participation_ratio": 1 / (share**2).sum(),
        "condition_number": singular[0] / singular[-1],
        "isotropy": 1 - np.linalg.eigvalsh(cosines)[-1] / shape[0],
        "cosine_isotropy": 1 - abs(cosines[np.triu_indices(shape[0], 1)].mean()),
        "twonn": np.linalg.lstsq(x[:, None], y)[0][0],
    }
    found = spectral_metrics(states)
    assert {name: found[name] for name in wanted} == pytest.approx(wanted, rel=1e-5)
    table, _ = components(states, np.eye(shape[1])[:, :3], 4)
    assert np.allclose(table.variance, share[:4]) and np.allclose(
        table.overlap, (pca.components_[:4, :3] ** 2).sum(1)
    )


def test_orthogonal_pga_against_scipy():
    rng = np.random.default_rng(0)
    states, jsd, (basis, *null) = (
        rng.normal(size=(40, 12)),
        rng.random(780),
        null_bases(12, 3, 21).astype(float),
    )

    def without(removed, target):
        return spearmanr(pdist(states - states @ removed @ removed.T, "cosine"), target).statistic

    found = orthogonal_pga(states, basis, np.array(null), jsd)
    assert found["p95"] == pytest.approx(
        np.quantile([without(each, jsd) for each in null], 0.95), abs=1e-4
    )
    assert found["literal"] == pytest.approx(without(basis, pdist(states, "cosine")), abs=1e-4)
