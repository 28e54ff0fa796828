from synapse.contract.errors import ServiceError
from synapse.contract.images import MAX_IMAGE_BYTES, SIGNATURES, image_type
from synapse.contract.values import iso
from synapse.contract.wire import attachments as wire
from synapse.runtime.service.operations import Call, Operations
from synapse.runtime.sessions.session import SessionRuntime
from synapse.store.tables.attachments import KEEP_UNFINISHED_US, AttachmentRow, Attachments

operations = Operations()


@operations.handler
async def begin(call: Call, request: wire.BeginAttachment) -> wire.Begun:
    if request.size > MAX_IMAGE_BYTES:
        raise ServiceError("attachment_too_large", f"an image has at most {MAX_IMAGE_BYTES:,} bytes")
    if (mime := _mime(request.mime)) not in SIGNATURES:
        raise ServiceError("attachment_unsafe", f"the type must be one of {', '.join(SIGNATURES)}")
    session = await call.session(request.session)
    session.log.save_row()
    session.row.is_open = True
    row = await session.attachments.begin(request.display_name or "", mime, request.size)
    return wire.Begun(wire.AttachmentRef(request.session, row.id), iso(row.created_us + KEEP_UNFINISHED_US))


@operations.handler
async def append(call: Call, request: wire.AppendAttachment) -> wire.Appended:
    attachments, row = await _find(call, request.ref)
    if row.revision or (received := await attachments.received(row)) != request.expected_offset:
        raise ServiceError("attachment_conflict", "the upload is finished, or is not at that offset")
    if (total := received + len(request.data_base64)) > row.size:
        raise ServiceError("attachment_too_large", f"the upload was begun with {row.size} bytes")
    attachments.append(row, received, request.data_base64)
    return wire.Appended(request.ref, total, total)


@operations.handler
async def finish(call: Call, request: wire.FinishAttachment) -> wire.Finished:
    attachments, row = await _find(call, request.ref)
    content = await attachments.content(row.id)
    if not len(content) == row.size == request.expected_size or _mime(request.expected_mime) != row.mime:
        raise ServiceError("attachment_conflict", f"the upload has {len(content)} of {row.size} bytes of {row.mime}")
    if image_type(content) != row.mime:
        raise ServiceError("attachment_unsafe", f"the content is not {row.mime}")
    revision = attachments.finish(row, content)
    return wire.Finished(request.ref, row.size, row.mime, revision)


@operations.handler
async def abort(call: Call, request: wire.AbortAttachment) -> wire.Aborted:
    attachments = (await call.session(request.ref.session)).attachments
    if not (row := await attachments.find(request.ref.attachment_id)) or row.revision:
        return wire.Aborted(request.ref, removed=False)
    attachments.remove(row)
    return wire.Aborted(request.ref, removed=True)


@operations.handler
async def stat(call: Call, request: wire.StatAttachment) -> wire.Attachment:
    return _describe(request.ref, (await _find(call, request.ref))[1])


@operations.handler
async def read(call: Call, request: wire.ReadAttachment) -> wire.AttachmentChunk:
    session = await call.session(request.ref.session)
    row = await finished_attachment(session, request.ref.attachment_id)
    if request.offset > row.size:
        raise ServiceError("invalid_request", f"the image has only {row.size} bytes")
    data = (await session.attachments.content(row.id))[request.offset : request.offset + request.limit]
    end = request.offset + len(data)
    return wire.AttachmentChunk(
        request.ref, request.offset, data, len(data), end, end == row.size, _describe(request.ref, row)
    )


async def finished_attachment(session: SessionRuntime, attachment_id: str) -> AttachmentRow:
    if not (row := await _existing(session.attachments, attachment_id)).revision:
        raise ServiceError("attachment_conflict", "the upload is not finished")
    return row


async def _find(call: Call, ref: wire.AttachmentRef) -> tuple[Attachments, AttachmentRow]:
    attachments = (await call.session(ref.session)).attachments
    return attachments, await _existing(attachments, ref.attachment_id)


async def _existing(attachments: Attachments, attachment_id: str) -> AttachmentRow:
    if row := await attachments.find(attachment_id):
        return row
    raise ServiceError("attachment_not_found", "no such attachment")


def _describe(ref: wire.AttachmentRef, row: AttachmentRow) -> wire.Attachment:
    return wire.Attachment(ref, row.size, row.mime, row.revision, row.name, iso(row.created_us), bool(row.revision))


def _mime(given: str) -> str:
    return given.strip().lower().replace("image/jpg", "image/jpeg")
