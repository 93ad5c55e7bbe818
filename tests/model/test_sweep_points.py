"""Each way of writing a model on points, crossed with each way of using it.

The points lie at survey coordinates, where float32 would move them to other voxels.
"""

import pytest
import sweep

# What a plain Keras model must refuse. All else must work, and so must every use of an sc.Model.
ARRAYS = {"predict", "one slice", "fit"}  # the inputs have types, but Keras rounds arrays first
ANY_CALL = {"everything"}  # the model itself narrows its inputs
REFUSED = {
    "functional": ARRAYS,
    "sequential": ANY_CALL,
    "subclassed": ANY_CALL,
    "made_in_build": ANY_CALL,
    "functional_in_subclassed": ANY_CALL,
    "subclassed_in_functional": ARRAYS,
    "subclassed_in_subclassed": ANY_CALL,
}


@pytest.mark.parametrize(("style", "base", "entry"), sweep.WAYS)
def test_each_use_is_right_or_names_the_cure(style, base, entry, rng, tmp_path):
    refused = sweep.refused_uses(style, base, entry, True, rng, tmp_path)
    assert refused == (REFUSED[style] if base == "keras" else set())
