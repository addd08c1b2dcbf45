import subprocess
import sys

from support import ROOT


def test_the_story_runs_from_any_folder(tmp_path):
    command = [sys.executable, ROOT / "examples/building/story.py"]
    told = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, timeout=120, check=True).stdout
    for step in (
        "Installed inspection",
        "1. Read the room",
        "thermostat_recommend temperature=27.5",
        "invalid_arguments: celsius: 5 is less than the minimum of 16",
        "denied: this topic",
        '"topic":"building/lobby/reached","value":21.0',
        "The host makes that call by itself",
        "The lobby is at 17 °C.",
    ):
        _, found, told = told.partition(step)
        assert found, step
