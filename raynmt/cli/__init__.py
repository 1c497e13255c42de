"""The command line. Each command parses its arguments, calls `commands.api`, and prints the result.

- `main` lists the commands, and turns errors into exit codes.
- `training`, `status`, `translating`, `serving`, `evaluating` and `models` have the commands, and `options` what they
  share.
- `console` shows the log and the progress bar, `streams` opens input and output, and `dry_run` formats a plan.

Every command loads all of these modules, so what only one command needs is imported inside that command.
"""
