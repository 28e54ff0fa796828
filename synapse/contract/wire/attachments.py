"""Uploading a picture for a prompt to refer to.

A picture does not fit in a frame, so a client begins an upload, appends its parts in order, and finishes it.
"""

from typing import Annotated

from msgspec import Meta, Struct

from synapse.contract.wire.request import Id, Params, Permission, R, Request, SessionRef, SessionRequest, text

CHUNK_BYTES = 262_144


class AttachmentRef(Params):
    """Names an attachment of a session."""

    session: SessionRef
    attachment_id: Id


class AttachmentRequest(Request[R]):
    """An operation on one attachment."""

    needs = Permission.RUN_START
    ref: AttachmentRef

    @property
    def project(self) -> str:
        return self.ref.session.project_id


class Begun(Struct):
    """A new upload, with the largest part that it takes."""

    ref: AttachmentRef
    expires_at: str
    chunk_bytes: int = CHUNK_BYTES
    chunk_base64_chars: int = 349_528
    next_offset: int = 0


class BeginAttachment(SessionRequest[Begun]):
    """Start an upload of a PNG, JPEG, GIF, WebP or BMP file of at most 4,000,000 bytes."""

    method = "attachments.begin"
    needs = Permission.RUN_START
    size: Annotated[int, Meta(ge=1)]
    mime: Id
    display_name: Annotated[str, text(max_bytes=240, min_length=0)] | None = None


class Appended(Struct):
    """How much of an upload has arrived."""

    ref: AttachmentRef
    received_bytes: int
    next_offset: int


class AppendAttachment(AttachmentRequest[Appended]):
    """Send the next part of an upload."""

    method = "attachments.append"
    repeatable = False
    expected_offset: Annotated[int, Meta(ge=0)]
    data_base64: Annotated[bytes, Meta(min_length=1, max_length=CHUNK_BYTES)]


class Finished(Struct):
    """An upload that is complete and has been checked."""

    ref: AttachmentRef
    size: int
    mime: str
    revision: str


class FinishAttachment(AttachmentRequest[Finished]):
    """Check an upload. Its id can then be one of the `attachment_refs` of `turn.submit`."""

    method = "attachments.finish"
    expected_size: int
    expected_mime: Id


class Aborted(Struct):
    """Whether an upload was dropped."""

    ref: AttachmentRef
    removed: bool


class AbortAttachment(AttachmentRequest[Aborted]):
    """Drop an unfinished upload."""

    method = "attachments.abort"


class Attachment(Struct):
    """What is known of an attachment, finished or not."""

    ref: AttachmentRef
    size: int
    mime: str
    revision: str | None
    display_name: str
    created_at: str
    finalized: bool


class StatAttachment(AttachmentRequest[Attachment]):
    """Describe an attachment."""

    method = "attachments.stat"
    needs = Permission.SESSION_READ


class AttachmentChunk(Struct):
    """A part of an attachment's content."""

    ref: AttachmentRef
    offset: int
    data_base64: bytes
    byte_length: int
    next_offset: int
    eof: bool
    metadata: Attachment


class ReadAttachment(AttachmentRequest[AttachmentChunk]):
    """Read a part of a finished attachment."""

    method = "attachments.read"
    needs = Permission.SESSION_READ
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1, le=CHUNK_BYTES)] = 65536
