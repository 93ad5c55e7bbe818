"""Each way of writing a model on points, crossed with each way of using it.

The points lie at survey coordinates, where float32 would move them to other voxels.
"""

import pytest
import sweep


@pytest.mark.parametrize(("style", "base", "entry"), sweep.WAYS)
def test_each_use_is_right_or_names_the_cure(style, base, entry, rng, tmp_path):
    refused = sweep.refused_uses(style, base, entry, True, rng, tmp_path)
    if style.endswith("functional"):  # its inputs have types, so only arrays are spoilt
        assert refused <= {"predict", "one slice", "fit"}
