"""MkDocs hooks that let the same Markdown serve as plain files and as the site."""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File
from pymdownx.slugs import slugify

# The pages at the top of the repository, and their names in the site.
OUTSIDE = {
    "README.md": "overview.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
}
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
TABLE_ROW = re.compile(r"(?m)^\|.*")
CODE = re.compile(r"`[^`]*`")
LONE_DASH = re.compile(r'–\s*<div class="doc-md-description">\s*</div>')


def on_config(config):
    """Name anchors as GitHub does, which keeps a hyphen for every space of a heading."""
    config.mdx_configs.setdefault("toc", {})["slugify"] = slugify(case="lower")


def on_files(files, config):
    """Add the pages that lie outside the folder of the manual."""
    root = Path(config.config_file_path).parent
    for name, in_site in OUTSIDE.items():
        files.append(File.generated(config, in_site, abs_src_path=str(root / name)))
    return files


def on_page_markdown(markdown, page, **_):
    """Point links at the site's pages, and show the bars in tables' code as GitHub does."""
    here = posixpath.dirname(page.file.src_uri) or "."
    folder = "." if page.file.src_uri in OUTSIDE.values() else f"docs/{here}"

    def in_site(link):
        path = posixpath.normpath(f"{folder}/{link[0]}")
        if path not in OUTSIDE and not path.startswith("docs/"):
            return link[0]
        return posixpath.relpath(OUTSIDE.get(path, path.removeprefix("docs/")), here)

    def unescaped(row):
        return CODE.sub(lambda code: code[0].replace(r"\|", "|"), row[0])

    return TABLE_ROW.sub(unescaped, LINK.sub(in_site, markdown))


def on_page_content(html, **_):
    """Drop the dash that mkdocstrings puts after a parameter that has no description."""
    return LONE_DASH.sub("", html)
