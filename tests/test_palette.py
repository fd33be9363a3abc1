"""Every model of a profile has a look of its own, also to a colour-blind reader."""

import configparser
from itertools import combinations

import numpy as np
import pytest
from helpers import ROOT
from matplotlib.colors import to_rgb

from pga_nbdev.results.style import NARROW, WIDE, short_name

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
EYES = {
    "typical": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def lab(colour, eye="typical"):
    """A colour in CIELAB, where a distance of 2 can just be seen."""
    rgb = np.array(to_rgb(colour))
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = XYZ @ np.clip(EYES[eye] @ linear, 0, 1) / XYZ.sum(1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def test_every_model_of_a_profile_has_a_look():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "settings.ini", "utf-8")
    lists = [own[key] for own in settings.values() for key in own if key.endswith("models")]
    models = [name for name in " ".join(lists).replace("+", " ").split() if "/" in name]
    assert len(models) > 12 and {short_name(model) for model in models} <= {*NARROW, *WIDE}


@pytest.mark.parametrize("eye", EYES)
def test_two_models_with_one_line_style_differ_clearly_in_colour(eye):
    close = [
        (a.name, b.name)
        for a, b in combinations((NARROW | WIDE).values(), 2)
        if a.line == b.line and np.linalg.norm(lab(a.colour, eye) - lab(b.colour, eye)) < 15
    ]
    assert close == []


def test_narrow_models_are_warm_and_no_two_on_a_side_share_a_marker():
    for looks, warm in ((NARROW.values(), True), (WIDE.values(), False)):
        assert {to_rgb(look.colour)[0] > to_rgb(look.colour)[2] for look in looks} == {warm}
        assert len({look.marker for look in looks}) == len(looks)
