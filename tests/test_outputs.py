"""No command harms what it did not make."""

from pathlib import Path

import pytest

from verl_arena.errors import ArenaError
from verl_arena.utils.files import require_own

OPENING = r'\{\n  "runs": \['


@pytest.mark.parametrize("content", [None, b"", b'{\n  "runs": []}', b'\xef\xbb\xbf{\r\n  "runs": []}'])
def test_an_output_may_be_new_or_empty_or_the_commands_own(tmp_path, content):
    output = tmp_path / "out.json"
    if content is not None:
        output.write_bytes(content)
    assert require_own(output, "eval", OPENING) is None


@pytest.mark.parametrize("content", [b"my notes", b'[{\n  "runs": []}]', b"\xff\xfe\x00"])
def test_another_file_is_refused_as_an_output(tmp_path, content):
    output = tmp_path / "out.json"
    output.write_bytes(content)
    with pytest.raises(ArenaError, match="out.json exists, and `verl-arena eval` did not write it"):
        require_own(output, "eval", OPENING)


def test_a_device_is_an_output_and_a_folder_is_not(tmp_path):
    require_own(Path("/dev/null"), "eval", OPENING)
    with pytest.raises(ArenaError, match="is a folder"):
        require_own(tmp_path, "eval", OPENING)
