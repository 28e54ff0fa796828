"""Uploading a picture for a prompt, in parts, and reading it back."""

from synapse.contract.errors import ServiceError
from synapse.contract.images import MAX_IMAGE_BYTES, SIGNATURES, image_type
from synapse.contract.values import iso
from synapse.contract.wire import attachments as wire
from synapse.runtime.service.operations import Destination, Operations
from synapse.runtime.sessions.session import SessionRuntime
from synapse.store.store import Store
from synapse.store.tables.attachments import KEEP_UNFINISHED_US, AttachmentRow, Attachments

operations = Operations()

_AboutOne = (
    wire.AppendAttachment | wire.FinishAttachment | wire.AbortAttachment | wire.StatAttachment | wire.ReadAttachment
)


@operations.locator
async def locate(request: _AboutOne) -> Destination:
    return Destination(request.ref.session.thread_id)


@operations.handler
async def begin(request: wire.BeginAttachment, session: SessionRuntime, store: Store) -> wire.Begun:
    mime = _normal_mime(request.mime)
    if request.size > MAX_IMAGE_BYTES:
        raise ServiceError("attachment_too_large", f"an image has at most {MAX_IMAGE_BYTES:,} bytes")
    if mime not in SIGNATURES:
        raise ServiceError("attachment_unsafe", f"the type must be one of {', '.join(SIGNATURES)}")
    session.open()
    row = await Attachments(store, session.row).begin(request.display_name or "", mime, request.size)
    return wire.Begun(wire.AttachmentRef(request.session, row.id), iso(row.created_us + KEEP_UNFINISHED_US))


@operations.handler
async def append(request: wire.AppendAttachment, session: SessionRuntime, store: Store) -> wire.Appended:
    attachments = Attachments(store, session.row)
    row = await _existing(attachments, request.ref.attachment_id)
    received = await attachments.received(row)
    if row.revision or received != request.expected_offset:
        raise ServiceError("attachment_conflict", "the upload is finished, or is not at that offset")
    total = received + len(request.data_base64)
    if total > row.size:
        raise ServiceError("attachment_too_large", f"the upload was begun with {row.size} bytes")
    attachments.append(row, received, request.data_base64)
    return wire.Appended(request.ref, total, total)


@operations.handler
async def finish(request: wire.FinishAttachment, session: SessionRuntime, store: Store) -> wire.Finished:
    attachments = Attachments(store, session.row)
    row = await _existing(attachments, request.ref.attachment_id)
    content = await attachments.content(row.id)
    is_whole = len(content) == row.size == request.expected_size
    if not is_whole or _normal_mime(request.expected_mime) != row.mime:
        raise ServiceError("attachment_conflict", f"the upload has {len(content)} of {row.size} bytes of {row.mime}")
    if image_type(content) != row.mime:
        raise ServiceError("attachment_unsafe", f"the content is not {row.mime}")
    revision = attachments.finish(row, content)
    return wire.Finished(request.ref, row.size, row.mime, revision)


@operations.handler
async def abort(request: wire.AbortAttachment, session: SessionRuntime, store: Store) -> wire.Aborted:
    attachments = Attachments(store, session.row)
    row = await attachments.find(request.ref.attachment_id)
    if row is None or row.revision:
        return wire.Aborted(request.ref, removed=False)
    attachments.remove(row)
    return wire.Aborted(request.ref, removed=True)


@operations.handler
async def stat(request: wire.StatAttachment, session: SessionRuntime, store: Store) -> wire.Attachment:
    row = await _existing(Attachments(store, session.row), request.ref.attachment_id)
    return _describe(request.ref, row)


@operations.handler
async def read(request: wire.ReadAttachment, session: SessionRuntime, store: Store) -> wire.AttachmentChunk:
    attachments = Attachments(store, session.row)
    row = await finished_attachment(attachments, request.ref.attachment_id)
    if request.offset > row.size:
        raise ServiceError("invalid_request", f"the image has only {row.size} bytes")
    content = await attachments.content(row.id)
    data = content[request.offset : request.offset + request.limit]
    end = request.offset + len(data)
    metadata = _describe(request.ref, row)
    return wire.AttachmentChunk(request.ref, request.offset, data, len(data), end, end == row.size, metadata)


async def finished_attachment(attachments: Attachments, attachment_id: str) -> AttachmentRow:
    row = await _existing(attachments, attachment_id)
    if not row.revision:
        raise ServiceError("attachment_conflict", "the upload is not finished")
    return row


async def _existing(attachments: Attachments, attachment_id: str) -> AttachmentRow:
    row = await attachments.find(attachment_id)
    if row is None:
        raise ServiceError("attachment_not_found", "no such attachment")
    return row


def _describe(ref: wire.AttachmentRef, row: AttachmentRow) -> wire.Attachment:
    return wire.Attachment(ref, row.size, row.mime, row.revision, row.name, iso(row.created_us), bool(row.revision))


def _normal_mime(given: str) -> str:
    return given.strip().lower().replace("image/jpg", "image/jpeg")
