import pytest
from absl import flags

from jaxcross.harness.cli import arguments
from jaxcross.harness.errors import UsageError


def parse(*words):
    def define(values):
        flags.DEFINE_string("output_dir", None, "", values)
        flags.DEFINE_bool("fail_on_error", False, "", values)

    found = arguments.parse("run", define, words)
    return found.flags.output_dir, found.flags.fail_on_error, *found.files


@pytest.mark.parametrize(
    "text",
    [
        "--output_dir=my out\n--fail_on_error\n",
        "--output_dir=my out --fail_on_error",
        "--fail_on_error\t--output_dir 'my out'",
        '  # the gate\r\n--output_dir = "my out"  # where\r\n\r\n--fail_on_error # always\r\n',
        "--output_dir=my out \\\n  --fail_on_error=true",
        "--output_dir\nmy out\n--fail_on_error",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_flag_file_reads_as_it_was_meant(text, encoding, tmp_path):
    (tmp_path / "inner").write_bytes(text.encode(encoding))
    (tmp_path / "outer").write_text(f"--flagfile={tmp_path}/inner")
    assert parse("--flagfile", f"{tmp_path}/outer") == ("my out", True)


@pytest.mark.parametrize("value", ["", "run#1", "run #1", "it's", "a--b", "[(b ...)]", "a=b"])
def test_a_value_stays_as_it_is(value, tmp_path):
    (tmp_path / "flags").write_text(f"--output_dir={value} --fail_on_error")
    assert parse(f"--flagfile={tmp_path}/flags") == (value, True)


def test_what_would_drop_a_flag_is_refused(tmp_path):
    with pytest.raises(UsageError, match="--fail_on_error would not count as a flag"):
        parse("--output_dir=out --fail_on_error")
    for text, words in (
        ("--output_dir=out --fail_on_eror", "Did you mean --fail_on_error"),
        (f"--flagfile={tmp_path}/flags", "includes itself"),
        ("\n--output_dir:out", "flags:2: cannot read"),
    ):
        (tmp_path / "flags").write_text(text)
        with pytest.raises(UsageError, match=words):
            parse(f"--flagfile={tmp_path}/flags")
