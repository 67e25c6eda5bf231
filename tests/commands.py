"""Command lines that mean the same to sh and to cmd, for tests of users' commands."""

import sys

PYTHON = f'"{sys.executable}" -S'


def python(code):
    """`code` may use os, sys and time, and only single quotes."""
    assert not set(code) & set('"$%`\\'), "the two shells read these differently"
    return f'{PYTHON} -c "import os, sys, time; {code}"'


def there(*paths, but=()):
    """Passes if all of `paths` exist, and none of `but`."""
    return python(f"e = os.path.exists; sys.exit(not all(map(e, {paths})) or any(map(e, {but})))")


def append(line):
    """To the file that is named after it."""
    return python(f"open(sys.argv[1], 'ab').write(b'{line}' + bytes([10]))")


EDITED = python("assert 'torch.amp.autocast' in open(sys.argv[1]).read()")
SHOW = python("print(open(sys.argv[1]).read())")
PASS, FAIL, SLEEP = "exit 0", "exit 1", python("time.sleep(60)")
