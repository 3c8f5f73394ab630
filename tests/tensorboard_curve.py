"""Reads a curve back from TensorBoard's files."""

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader


def curve(folder, tag):
    """All that any reader would find, with no help from TensorBoard's own purging."""
    events = (event for path in sorted(folder.rglob("events.*")) for event in LegacyEventFileLoader(str(path)).Load())
    return [(event.step, value.simple_value) for event in events for value in event.summary.value if value.tag == tag]
