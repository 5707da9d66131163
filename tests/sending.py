"""Feeding a sink of messages without Spark."""

from tailrace.journal.plans import Plans
from tailrace.outlets.scheme import fix_scheme
from tailrace.outlets.sending import Sending, takes
from tailrace.plugins import open_stream


def send_due(journal, spec, plans=None):
    """All that is due. It counts as a start unless `plans` are those of an earlier call."""
    sink = open_stream(spec)
    fix_scheme(journal, spec.name, sink.style, spec.url)
    plans = plans or Plans(journal, spec.name, takes(sink.style), sink.style)
    while not plans.is_done((plan := plans.due(spec.policy)).number):
        Sending(journal, spec.name, sink.style, plan).write(sink)
