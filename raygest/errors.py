"""Errors whose message is meant for the user. Anything else that is raised is a bug or an outage."""


class RaygestError(Exception):
    """The work could not be completed, and repeating it unchanged would not help."""

    exit_status = 1


class InputError(RaygestError):
    """Something that the user supplied is wrong. The message names it and the cause."""

    exit_status = 2
