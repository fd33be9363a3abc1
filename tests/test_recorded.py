"""The commands print and save what is recorded. `recording.py` says how to record a case again."""

import re

import pytest
from recording import CASES, RECORDED, lay_out, play

from pga_nbdev.cli.commands import main

# A number with a point or an exponent. Whole numbers are words.
NUMBER = re.compile(r"(?<![\w.])([-+−]?\d+(?:\.\d+(?:e[-+]\d+)?|e[-+]\d+))(?!\w|\.\d)")


def same_number(old, new):
    """To 0.5%, and one step in the last digit of a rounded number.

    Another CPU's rounding can swap two ranks among the 276 pairs. That moves rho by some 1e-4, and
    z by twenty times as much. A number that is itself tiny is held more tightly.
    """
    digits, _, exponent = old.partition("e")
    step = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    if len(new) > len(old) + 1:  # such as 0.5 in a CSV, which was not rounded
        step = 0
    old, new = (float(number.replace("−", "-")) for number in (old, new))
    return abs(new - old) <= 1.01 * step + 5e-3 * abs(old) + min(2e-3, 1e-5 + 0.2 * abs(old))


def same_line(old, new):
    old, new = (NUMBER.split(" ".join(line.split())) for line in (old, new))
    return old[::2] == new[::2] and all(map(same_number, old[1::2], new[1::2]))


@pytest.mark.parametrize(
    ("new", "same"),
    [
        ("layer 1:  z = -1.6,  rho 0.473330", True),
        ("layer 1: z = -1.7, rho 0.473327", False),
        ("layer 1: z = +1.5, rho 0.473327", False),
        ("layer 1: z = -1.5, rho 0.483327", False),
        ("layer 2: z = -1.5, rho 0.473327", False),
        ("Layer 1: z = -1.5, rho 0.473327", False),
        ("layer 1: z = -1.5, rho", False),
    ],
)
def test_what_counts_as_the_same(new, same):
    assert same_line("layer 1: z = -1.5, rho 0.473327", new) == same


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    return lay_out(tmp_path_factory.mktemp("recorded"))


def test_every_recording_is_a_case():
    assert {file.stem for file in RECORDED.iterdir()} == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_a_command_does_what_is_recorded(name, workplace):
    recorded = (RECORDED / f"{name}.txt").read_text("utf-8").splitlines()
    found = play(main, name, workplace).splitlines()
    for number, (old, new) in enumerate(zip(recorded, found, strict=False), 1):
        assert same_line(old, new), f"{name}.txt, line {number}\nwas: {old}\nnow: {new}"
    assert len(found) == len(recorded)
