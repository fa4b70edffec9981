"""Parsing XML from other programs, safely."""

from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat


def parse_xml(document: bytes | str) -> Element:
    """Return the root, with every tag and attribute stripped of its namespace prefix.

    A document type is refused before its body is read, so no entity is ever defined or expanded.
    Call it inside `decoding`, which words the errors.
    """
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(_local(tag), {_local(name): value for name, value in attributes.items()})

    def refuse(*_: object) -> None:
        raise ValueError("it has a DOCTYPE, which can define entities")

    parser.StartDoctypeDeclHandler = refuse
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(_local(tag))
    parser.CharacterDataHandler = builder.data
    parser.Parse(document, True)
    return builder.close()


def _local(name: str) -> str:
    return name.rpartition(":")[2]
