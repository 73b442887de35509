"""The fuzz targets hold on their seeds and on a few changes of them, without atheris."""

from importlib import import_module
from random import Random

import pytest

from acphub.transcripts.documents import recognise
from acphub.transcripts.formats import FORMATS
from fuzz import transcripts
from fuzz.__main__ import TARGETS
from fuzz.mutation import mutate_json


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_holds_near_its_seeds(name):
    target, random = import_module(f"fuzz.{name}"), Random(1)
    assert target.SEEDS
    for seed in target.SEEDS:
        target.check(seed)
        for _ in range(20):
            target.check(mutate_json(seed, random) or seed[: random.randrange(len(seed) + 1)])


def test_every_transcript_format_has_a_seed():
    documents = map(transcripts.document_of, transcripts.SEEDS)
    assert {recognise(document).format.name for document in documents} == set(FORMATS)
