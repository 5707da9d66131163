"""Telling people what the journal shows: status, news as it happens, and the changes themselves."""
