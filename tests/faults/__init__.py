"""The fault campaign: `make faults`. docs/proof.md describes it."""


class Broken(Exception):
    """A change was lost, repeated or torn, or the pipeline did not recover."""
