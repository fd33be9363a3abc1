"""Run the notebooks.

check     run the library notebooks' own checks with nbdev-test, and change nothing
library   execute the library notebooks in place
paper     redraw figures/ and the paper notebooks from figures/rows alone

Further arguments keep only the notebooks whose path contains one of them.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent


def render(path: Path) -> None:
    """Execute a notebook in place, keeping no progress bar, time or count."""
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook, record_timing=False, resources={"metadata": {"path": str(path.parent)}}
    )
    client.extra_arguments = ["--IPKernelApp.log_level=CRITICAL"]
    # A paper notebook writes to a scratch folder unless it is given another, as papermill would.
    tagged = [i for i, c in enumerate(notebook.cells) if "parameters" in c.metadata.get("tags", [])]
    for place in tagged:
        notebook.cells.insert(place + 1, nbformat.v4.new_code_cell('out = "../../figures"'))
    client.execute()
    for place in tagged:
        del notebook.cells[place + 1]
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(notebook, path)
    subprocess.run([BIN / "nbdev-clean", "--fname", path], check=True, cwd=ROOT)


def check(count: int) -> None:
    """nbdev-test passes when it finds nothing to run, so we count what it ran."""
    command = [
        BIN / "nbdev-test",
        "--skip-folder-re",
        r"^([_.]|paper$)",
        "--n-workers",
        "2",
        "--timing",
    ]
    done = subprocess.run(
        command,
        cwd=ROOT,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    print(done.stdout, end="")
    if done.returncode or not count or (ran := done.stdout.count(".ipynb: ")) != count:
        sys.exit(
            f"nbdev-test failed, or did not run all {count} notebooks."
            if done.returncode or not count
            else f"Ran {ran} of {count}."
        )


def main(task: str = "", *names: str) -> None:
    if task not in ("check", "library", "paper"):
        sys.exit(__doc__)
    paths = [
        path
        for path in sorted(ROOT.glob("nbs/**/*.ipynb"))
        if ".ipynb_checkpoints" not in path.parts
    ]
    paths = [path for path in paths if (path.parent.name == "paper") == (task == "paper")]
    with tempfile.TemporaryDirectory() as scratch:
        # A fresh IPython folder keeps numba from running what it compiled from an earlier cell.
        os.environ.update(IPYTHONDIR=f"{scratch}/ipython", TQDM_DISABLE="1")
        os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1")
        os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        if task == "check":
            os.environ.update(PGA_CACHE=f"{scratch}/cache", MPLBACKEND="agg")
            return check(len(paths))
        for path in sorted(paths, key=lambda path: path.stem.endswith("_claims")):
            if not names or any(name in path.as_posix() for name in names):
                print(path.relative_to(ROOT), flush=True)
                render(path)
    if task == "paper":
        from pga_nbdev.reproduction.gallery import write_gallery

        write_gallery(ROOT / "figures", "cpu")


if __name__ == "__main__":
    main(*sys.argv[1:])
