"""Every example of the README and of docs/ runs, in the order of its page. One of an unknown kind fails."""

import ast
import inspect
import re
import shutil
import tomllib
from annotationlib import Format
from contextlib import ExitStack
from pathlib import Path

import pytest

import labapp
from labapp.bench.lookup import load_driver
from tests.docs import commands
from tests.docs.givens import Givens, variables
from tests.docs.pages import PAGES, ROOT, Example, examples

_PROGRAMS = re.compile(r"(labapp|python|torchrun|pip|pytest|uv|uvx) ")
_OF_THE_SINGLE_PIXEL_CAMERA = re.compile(r"spc|hadamard|digits|classify")
_PLACEHOLDER = re.compile(r"[A-Z]{3,}(\.\.\.)?|\.\.\.")


class Reader:
    """Follows one page in the current folder."""

    def __init__(self, page, givens, pytestconfig, capsys):
        self.page, self.all_givens, self.pytestconfig, self.capsys = page, givens, pytestconfig, capsys
        self.namespace = {}

    def follow(self, example):
        is_spc = "single-pixel" in self.page or _OF_THE_SINGLE_PIXEL_CAMERA.search(example.text)
        self.givens = self.all_givens["spc" if is_spc else "cassi"]
        getattr(self, example.language)(example.text)

    def shell(self, text):
        lines = [commands.labapp_arguments(words, self.pytestconfig) for words in commands.split(text)]
        lines = [arguments for arguments in lines if arguments is not None]
        self._lay_out([file for arguments in lines for file in commands.files(arguments)])
        for arguments in lines:
            commands.run(arguments, self.capsys)

    def inline(self, text):
        """A sentence may name a command in part, or with a placeholder that no given file stands for."""
        (words,) = commands.split(text := text.replace("--apertures FILE", "--apertures codes.npy"))
        arguments = commands.labapp_arguments(words, self.pytestconfig)
        if arguments is not None and commands.is_whole(arguments) and not any(map(_PLACEHOLDER.fullmatch, words)):
            self.shell(text)

    def python(self, text):
        tree = ast.parse(text)
        self._lay_out(list(_files_in(tree)))
        names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        unmade = {node.id for node in names} - {node.id for node in names if isinstance(node.ctx, ast.Store)}
        with ExitStack() as stack:
            makers = variables(self.givens, stack)
            given = {name: make() for name, make in makers.items() if name in unmade - self.namespace.keys()}
            self.namespace |= given
            exec(compile(tree, self.page, "exec"), self.namespace)
        for name in {*given, "bench"}:  # They are closed, or of this example's system.
            self.namespace.pop(name, None)

    def toml(self, text):
        (path := Path("example.toml")).write_text(text, encoding="utf-8")
        if "base" in (document := tomllib.loads(text)) or isinstance(document.get("system"), dict):
            labapp.design(path, "example", overwrite=True)
            return
        shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
        config = labapp.read_bench(path)
        for kind, table in config.instruments.items():
            load_driver(kind, table, config.folder)  # It checks the settings, and touches no device.

    def _lay_out(self, files):
        """Supply what the example reads before it makes it. Earlier examples' files stay, unless in the way."""
        # A report or readings come with an output, under its stem.
        is_made = {name.partition(".")[0]: is_output for name, is_output in reversed(files)}
        for path in list(Path().iterdir()):
            if path.name in Givens.names or (path.name, True) in files or is_made.get(path.name.partition(".")[0]):
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)
        for name in {name for name, is_output in files if not is_output} & Givens.names:
            if not is_made[name.partition(".")[0]]:
                (shutil.copytree if self.givens[name].is_dir() else shutil.copy)(self.givens[name], name)


def _files_in(tree):
    """Each text in the code as a file's name, and whether a function of labapp makes that file."""
    outputs = []
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        module, _, name = ast.unparse(call.func).partition(".")
        if module == "labapp" and name in labapp.__all__:
            keywords = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
            signature = inspect.signature(getattr(labapp, name), annotation_format=Format.FORWARDREF)
            given = signature.bind_partial(*call.args, **keywords).arguments
            made = "folder" if name == "collect" else "path" if name.startswith("write_") else "output"
            outputs.append(given.get(made, given.get("output")))
    texts = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    for node in sorted(texts, key=lambda node: (node.lineno, node.col_offset)):
        yield re.split("[:/]", node.value)[0], node in outputs


def _runnable(page):
    return [each for each in examples(page) if each.language != "inline" or _PROGRAMS.match(each.text)]


@pytest.mark.parametrize("page", [page for page in PAGES if _runnable(page)])
@pytest.mark.usefixtures("small_and_simulated")
def test_a_page(page, givens, tmp_path, monkeypatch, pytestconfig, capsys):
    (folder := tmp_path / "salle d'optique é").mkdir()
    monkeypatch.chdir(folder)
    reader, failures = Reader(page, givens, pytestconfig, capsys), []
    for example in _runnable(page):
        try:
            reader.follow(example)
        except (Exception, SystemExit) as error:
            failures.append(f"{page}:{example.line}: {example.text.splitlines()[0]}\n    {error!r}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("shell", "labapp info nothing.h5"),
        ("shell", "labapp init sim-spc -o a.toml\nlabapp init sim-spc -o a.toml"),
        ("shell", "curl example"),
        ("shell", "python -m benchmarks.nothing"),
        ("inline", "labapp capture --no-such-option"),
        ("python", "labapp.info('bench.toml', no_such=1)"),
        ("toml", '[dmd]\ndriver = "alp"\nno_such = 1'),
        ("toml", 'base = "cassi"\nno_such = 1'),
        ("matlab", "disp(1)"),
    ],
)
@pytest.mark.usefixtures("small_and_simulated")
def test_a_wrong_example_is_noticed(language, text, givens, tmp_path, monkeypatch, pytestconfig, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Exception, match=r"nothing|exists|how to check|no.such|matlab"):
        Reader("page", givens, pytestconfig, capsys).follow(Example(language, text, 1))
