"""What the editor sends, in the daemon's terms."""

import base64
from collections.abc import Sequence
from urllib.parse import unquote

from acp import schema

from synapse.bridges.acp.content import code_block
from synapse.contract.images import image_type
from synapse.contract.runs import McpServer


def read_prompt(blocks: Sequence[object]) -> tuple[str, list[bytes]]:
    """Return a prompt's text and its pictures.

    A file is named where the user mentioned it. If the editor sent its content, that follows the user's words.
    """
    words: list[str] = []
    files: list[str] = []
    pictures: list[bytes] = []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words.append(block.text)
            case schema.ImageContentBlock():
                pictures.append(base64.b64decode(block.data))
            case schema.ResourceContentBlock():
                words.append(_path_or_uri(block.uri))
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as file):
                words.append(_path_or_uri(file.uri))
                files.append(f"{_path_or_uri(file.uri)}, as the editor has it:\n{code_block(file.text)}")
            case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as binary):
                words.append(_path_or_uri(binary.uri))
                content = base64.b64decode(binary.blob)
                if image_type(content):
                    pictures.append(content)
            case _:
                raise ValueError("a prompt can hold text, files and pictures, but no audio")
    text = "\n\n".join([_join_with_spaces(words), *files])
    return _valid_for_wire(text), pictures


def _join_with_spaces(parts: list[str]) -> str:
    """Join the parts, with a space wherever two would otherwise touch."""
    joined = ""
    for part in parts:
        if joined and part and not joined[-1].isspace() and not part[0].isspace():
            joined += " "
        joined += part
    return joined


def _valid_for_wire(text: str) -> str:
    """Replace lone surrogates and NUL, which JSON can hold and the wire does not take."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


def _path_or_uri(uri: str) -> str:
    if uri.startswith("file://"):
        return unquote(uri.removeprefix("file://"))
    return uri


def read_servers(servers: Sequence[object], search_path: str | None) -> dict[str, McpServer]:
    """Read the editor's MCP servers. A program gets the editor's PATH, as it would if the editor started it."""
    found = {}
    for server in servers:
        match server:
            case schema.McpServerStdio():
                env = {variable.name: variable.value for variable in server.env}
                if search_path:
                    env.setdefault("PATH", search_path)
                found[server.name] = McpServer(command=(server.command, *server.args), env=env)
            case schema.HttpMcpServer():
                headers = {header.name: header.value for header in server.headers}
                found[server.name] = McpServer(url=server.url, headers=headers)
            case _:
                raise ValueError("an MCP server must use stdio or HTTP")
    return found
