import io
import json
import tarfile

from rayherd.cli.diagnosis.dump import Archive


def test_json_in_a_dump_is_still_json_once_its_credentials_are_masked():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        report = {"failures": ({"command": 'HF_TOKEN="abcd" run', "said": 'se"cret', "code": 1},)}
        Archive(tar, ['se"cret']).add_json("status.json", report)

    buffer.seek(0)
    with tarfile.open(fileobj=buffer) as tar:
        assert json.load(tar.extractfile("status.json")) == {
            "failures": [{"command": 'HF_TOKEN="***" run', "said": "***", "code": 1}]
        }
