"""Running the command line inside the test process."""

import json

from gpukmeans.cli.main import main


class Shell:
    """Runs commands in this process, in an empty folder."""

    def __init__(self, capsys):
        self.capsys = capsys

    def run(self, command):
        try:
            status = main(command.split())
        except SystemExit as stop:
            status = stop.code
        return status, *self.capsys.readouterr()

    def text(self, command):
        status, printed, errors = self.run(command)
        assert status == 0, errors
        return printed

    def json(self, command):
        return json.loads(self.text(f"{command} --json"))

    def error(self, command):
        status, printed, errors = self.run(command)
        assert status and not printed and 1 <= len(errors.splitlines()) <= 2, errors
        return errors
