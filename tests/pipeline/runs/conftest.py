import csv
import re
from pathlib import Path

import pytest


@pytest.fixture
def run(cli, project):
    """Runs a command on the project. With `bare`, it is given only the work folder."""

    def command(*arguments, code=0, bare=False):
        result = cli(*arguments, *(("--work", project.work) if bare else project.options), code=code)
        result.path = Path(result.out.strip())
        result.ran = re.findall(r"^(.+): running", result.err, re.M)
        result.table = lambda name: list(
            csv.DictReader((result.path.parent / f"tables/{name}.csv").read_text().splitlines())
        )
        return result

    return command
