import json

import pytest

from labapp.cli import main


@pytest.fixture
def labapp_json(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(command, status=0):
        assert main([*command.split(), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return call
