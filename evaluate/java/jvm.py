"""Running pycocoevalcap's Java programs, with a fixed locale and a time limit, in a scratch folder."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from capsteer.common.errors import UserError
from capsteer.common.io.files import expand_home

INSTALL = "Install a Java runtime (`apt install default-jre-headless` or `conda install openjdk`)"
# METEOR writes numbers in the locale's form and then fails to read a decimal comma.
FIXED_LOCALE = ["-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8"]
# These would override the options above, or add lines to the output.
DROPPED_VARIABLES = ("_JAVA_OPTIONS", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS")
ERROR_LINES = 6


class UnavailableError(UserError):
    """A metric cannot run here. The message has the remedy."""


def find_java(named: str = "") -> str:
    """The path of `java`: the one named, or else that of this environment, of JAVA_HOME or of the PATH."""
    if named:
        found = shutil.which(str(expand_home(named)))
        if not found:
            raise UnavailableError(f"{named} is no program. Give the path of a `java`.")
        return str(Path(found).absolute())
    homes = [sys.prefix, *filter(None, [os.environ.get("JAVA_HOME")])]
    folders = [*(str(Path(home, "bin")) for home in homes), os.environ.get("PATH", "")]
    if found := shutil.which("java", path=os.pathsep.join(folders)):
        return found
    raise UnavailableError(f"Java was not found. {INSTALL}, or set JAVA_HOME.")


def package_file(relative: str) -> Path:
    """A file that pycocoevalcap ships, found without importing that package."""
    spec = find_spec("pycocoevalcap")
    for folder in (spec and spec.submodule_search_locations) or ():
        if (path := Path(folder, relative)).exists():
            return path
    raise UnavailableError(
        f"pycocoevalcap lacks {relative}. Run `pip install --force-reinstall pycocoevalcap`."
    )


class Jvm:
    """A running Java program. It is killed if one wait for it exceeds `timeout` seconds."""

    def __init__(self, name: str, process: subprocess.Popen[bytes], errors: Path, timeout: float) -> None:
        self.name, self.process, self.errors, self.timeout = name, process, errors, timeout
        self.timed_out = False

    def ask(self, line: str, replies: int = 1) -> list[str]:
        """Send one line, and read so many lines in reply."""
        assert self.process.stdin and self.process.stdout
        with self._limited(), suppress(BrokenPipeError):
            self.process.stdin.write(line.encode() + b"\n")
            self.process.stdin.flush()
            lines = [self.process.stdout.readline().decode(errors="replace") for _ in range(replies)]
            if all(lines):
                return [reply.strip() for reply in lines]
        raise self.failure()

    def finish(self, given: str = "") -> str:
        """Send all of its input, wait for it to end, and return all of its output."""
        with self._limited():
            output = self.process.communicate(given.encode())[0].decode(errors="replace")
        if self.process.returncode:
            raise self.failure(output)
        return output

    def failure(self, output: str = "") -> UnavailableError:
        """End the program, and return the error that says what went wrong with it."""
        self.kill()
        if self.timed_out:
            return UnavailableError(
                f"{self.name} gave no answer within {self.timeout:g} s. "
                "Raise evaluate.java_timeout (--timeout with `score`)."
            )
        lines = (self.errors.read_text(errors="replace") + output).strip().splitlines()[:ERROR_LINES]
        said = "\n  ".join(lines) or f"nothing, and ended with {self.process.returncode}"
        return UnavailableError(f"{self.name} failed. Check Java and the free memory. Java said:\n  {said}")

    def kill(self) -> None:
        """End the program and its process group, because `java` may be a wrapper script."""
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @contextmanager
    def _limited(self) -> Iterator[None]:
        def expire() -> None:
            self.timed_out = True
            self.kill()

        timer = threading.Timer(self.timeout, expire)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


@contextmanager
def running(name: str, arguments: Sequence[str | Path], timeout: float, java: str = "") -> Iterator[Jvm]:
    """A Java program that runs for the length of the block. `name` stands for it in messages."""
    program = find_java(java)
    environment = {key: value for key, value in os.environ.items() if key not in DROPPED_VARIABLES}
    with TemporaryDirectory() as scratch, Path(scratch, "errors").open("wb") as errors:
        command = [program, *FIXED_LOCALE, f"-Djava.io.tmpdir={scratch}", *map(str, arguments)]
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                command,
                stdin=pipe,
                stdout=pipe,
                stderr=errors,
                cwd=scratch,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise UnavailableError(f"{program} does not start: {error.strerror}. {INSTALL}.") from None
        jvm = Jvm(name, process, Path(errors.name), timeout)
        try:
            yield jvm
        finally:
            jvm.kill()
            for stream in filter(None, (process.stdin, process.stdout)):
                with suppress(BrokenPipeError):
                    stream.close()
