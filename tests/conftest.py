import os

os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("TQDM_DISABLE", "1")
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from helpers import save_model


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Every test has a cache of its own."""
    monkeypatch.setenv("PGA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """A tiny random GPT-NeoX, saved with its tokenizer."""
    return save_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="session")
def other_folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("models") / "other", seed=1)


@pytest.fixture
def passes(monkeypatch):
    """The contexts that go through a model, apart from the two short ones that check it at load."""
    from pga_nbdev.models.network import Network

    seen, read = [], Network.read

    def counting(self, batch, *how):
        seen.extend(ids for ids in batch if len(ids) > 8)
        return read(self, batch, *how)

    monkeypatch.setattr(Network, "read", counting)
    return seen


@pytest.fixture
def pga_command(monkeypatch, capsys):
    """Run the command line in this process. Gives (status, stdout, stderr)."""
    from pga_nbdev.cli import commands as cli

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["pga", *map(str, arguments)])
        monkeypatch.setattr(cli.os, "_exit", cli.sys.exit)
        with pytest.raises(SystemExit) as leaving:
            cli.main()
        return leaving.value.code, *capsys.readouterr()

    return run
