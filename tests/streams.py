"""A journal's changes as the outlets of messages see them, with no pipeline."""

import json

from tailrace.formats.encoder import Encoder
from tailrace.journal.stretches import Stretches


class MemoryRegistry:
    def __init__(self):
        self.schemas = []
        self.subjects = {}

    def id(self, subject, schema):
        if schema not in self.schemas:
            self.schemas.append(schema)
        self.subjects[subject] = self.schemas.index(schema) + 1
        return self.subjects[subject]

    def schema(self, number):
        return json.loads(self.schemas[number - 1])


def stretches(track):
    return [stretch for footer in track.footers(0, track.head()) for stretch in Stretches(track, footer)]


def records(track, style, registry=None):
    encoder = Encoder(style, registry)
    return [record for stretch in stretches(track) for record in encoder.encode(stretch).records.to_pylist()]
