"""A function for PDAL's `filters.python`, which `pipeline.json` beside this file calls."""

import tf_sparseconv as sc


def stated_unit(system):
    """PDAL's arrays do not say which unit they are in, but its coordinate system does."""
    terms = dict(term.partition("=")[::2] for term in system["proj4"].split())
    if terms.get("+proj") in ("longlat", "geocent", "merc") or ",DOWN]" in system["compoundwkt"]:
        raise ValueError("Reproject the points to a local system with heights, such as UTM.")
    across = terms.get("+units")
    return across and (across, terms.get("+vunits", across))


def classify(ins, outs):
    """PDAL gives all points at once, as a dict of arrays. It also sets the two globals."""
    options = globals()["pdalargs"]
    unit = options.get("unit") or stated_unit(globals()["spatialreference"]["srs"])
    classifier = sc.scans.load(options["model"])
    prediction = classifier.predict(ins, keep=options.get("keep", ()), unit=unit)
    outs["Classification"] = prediction.codes
    outs["Confidence"] = prediction.confidence
    return True
