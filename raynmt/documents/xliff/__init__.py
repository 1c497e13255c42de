"""XLIFF. `common` has the inline codes and edits of both versions, and `version1` and `version2` the units."""

from raynmt.documents import xml
from raynmt.documents.document import UNKNOWN_LANGUAGES, Document, Languages
from raynmt.documents.xliff.version1 import Xliff1
from raynmt.documents.xliff.version2 import Xliff2
from raynmt.errors import InputError


def parse(text: str, name: str, languages: Languages = UNKNOWN_LANGUAGES) -> Document:
    root = xml.parse(text, name)
    if root.local_name != "xliff":
        raise InputError(f"{name} is not XLIFF: its root element is <{root.name}>. Export it as XLIFF 1.2 or 2.")
    is_version_2 = root.attributes.get("version", "").startswith("2") or "srcLang" in root.attributes
    return (Xliff2 if is_version_2 else Xliff1)(text, name, languages, root)
