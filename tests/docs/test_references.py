"""What the pages link to and name exists."""

import inspect
import pkgutil
import re
from annotationlib import Format
from urllib.parse import unquote

import pytest
from typer.main import get_command

import labapp
from labapp.cli import app
from tests.docs.commands import options_of
from tests.docs.pages import PAGES, ROOT, anchors, examples, links

_DOTTED = re.compile(r"(labapp|calibration|drivers|sim_backend)(\.\w+)+(?=\(|$)")
_FILE = re.compile(r".*\.(h5|html|toml|py|json)$")
_CALL = re.compile(r"(?:labapp\.)?(\w+)\((.*)\)")
_PATH = re.compile(r"(benchmarks|calibration|docs|drivers|examples|labapp|sim_backend|tests)/[\w/.-]+")


def mentions(page):
    return [each.text for each in examples(page) if each.language == "inline"]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    def leads_somewhere(link):
        name, _, anchor = unquote(link).partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if "://" not in link and not leads_somewhere(link)] == []


def test_the_readme_links_every_page():
    assert set(PAGES) - {link.partition("#")[0] for link in links("README.md")} == {"README.md"}


@pytest.mark.parametrize("page", PAGES)
def test_named_functions_keywords_and_files_exist(page):
    for text in mentions(page):
        if (dotted := _DOTTED.match(text)) and not _FILE.match(text):
            pkgutil.resolve_name(dotted[0])
        if (call := _CALL.fullmatch(text)) and call[1] in labapp.__all__:
            parameters = inspect.signature(getattr(labapp, call[1]), annotation_format=Format.FORWARDREF).parameters
            if all(each.kind != each.VAR_KEYWORD for each in parameters.values()):
                assert set(re.findall(r"(\w+)=", call[2])) <= parameters.keys(), text
        if _PATH.fullmatch(text):
            assert (ROOT / text).exists(), text


@pytest.mark.parametrize("page", PAGES)
def test_named_options_exist(page):
    scripts = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("benchmarks/**/*.py"))
    known = options_of(get_command(app)) | set(re.findall(r"--[a-z-]+", scripts)) | {"--help"}
    named = [option for text in mentions(page) if text.startswith("--") for option in re.findall(r"--[a-z-]+", text)]
    assert set(named) - known == set()
