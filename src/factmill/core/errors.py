"""The errors that are shown to users as a message, with no traceback."""


class FactmillError(Exception):
    """An error that the user can correct. The message names its cause and location."""

    exit_code = 1


class BusyError(FactmillError):
    """Another run holds the lock on `work_dir`. A later retry can succeed."""

    exit_code = 75  # EX_TEMPFAIL


class DamagedTableError(FactmillError):
    """A part of the stored table `table` is missing or fails its checksum."""

    table = ""
