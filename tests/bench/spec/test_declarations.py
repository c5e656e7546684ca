import json

from sewa.bench.experiments import EXPERIMENTS
from sewa.bench.spec.declarations import from_json, to_json


def test_every_declaration_survives_being_stored():
    for experiment in EXPERIMENTS.values():
        for scale in ("paper", "small", "smoke"):
            declared = experiment.at(scale)
            assert from_json(json.loads(json.dumps(to_json(declared), allow_nan=False))) == declared
