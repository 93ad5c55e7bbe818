"""A function for PDAL's `filters.python`, which `pipeline.json` beside this file calls."""

import tf_sparseconv as sc


def classify(ins, outs):
    """PDAL gives all points at once, as a dict of arrays, and sets `pdalargs` from the pipeline."""
    options = globals()["pdalargs"]
    classifier = sc.scans.load(options["model"])
    # PDAL's arrays do not say which unit they are in.
    prediction = classifier.predict(ins, keep=options["keep"], unit=options["unit"])
    outs["Classification"] = prediction.codes
    outs["Confidence"] = prediction.confidence
    return True
