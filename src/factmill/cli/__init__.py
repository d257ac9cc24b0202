"""The `factmill` command, and the command line that the files in `jobs/` share.

Slow imports are deferred to the commands, so that `--help` and usage errors return immediately.
"""

import sys

import click

from factmill.cli import input_commands, maintenance, result_commands, run_commands
from factmill.core import interrupts


@click.group(
    commands=[
        *(
            run_commands.run,
            run_commands.tune,
            run_commands.submit,
            input_commands.preview,
            input_commands.annotate,
            input_commands.setup,
        ),
        *(
            maintenance.status,
            maintenance.clean,
            result_commands.export,
            result_commands.report,
            result_commands.explain,
        ),
    ]
)
@click.version_option(package_name="factmill")
def main() -> None:
    """Find the facts that a knowledge base is missing, in an unlabelled corpus.

    CONFIG is a YAML file. Without one, the bundled example runs.
    """


def run_job(*stage_names: str) -> None:
    """Run a job file's command line, for those of `stage_names` that the config enables."""
    interrupts.install_signal_handlers()
    run_commands.create_job_command(stage_names)(prog_name=sys.argv[0])
