"""The failures that a command reports in one message, without a traceback."""

OUT_OF_MEMORY = "ran out of memory. Lower train.micro_batch_tokens, or raise parallel.stages or parallel.softmax_shards"


class RaynmtError(Exception):
    """A failure whose message says all that the user needs."""

    exit_code = 1


class InputError(RaynmtError):
    """A mistake in a config, an argument or a file. The message names the cause and the cure."""

    exit_code = 2


class DamagedFile(InputError):
    """A file that raynmt stored is missing, or no longer holds what was written."""


class TrainingError(RaynmtError):
    """Training could not go on. The last checkpoint is intact."""


class Interrupted(RaynmtError):
    """A signal ended the run after it had saved."""

    exit_code = 130
