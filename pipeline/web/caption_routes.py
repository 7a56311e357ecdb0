"""The routes of the JSON API for the list of captions: editing it, captioning it, and teaching it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from capsteer.common.errors import UserError
from capsteer.pipeline.fitting import FEWEST_PHOTOS
from capsteer.pipeline.web.batch import BatchProgress
from capsteer.pipeline.web.photo_library import LISTED
from capsteer.pipeline.web.schemas import BatchBody, Body, Text
from capsteer.pipeline.web.service import Served, Service
from capsteer.pipeline.web.teaching import TeachingProgress
from capsteer.train.inference.caption_export import ExportFormat, exported
from capsteer.train.inference.caption_list import CHECKED, Shown, Step, is_unsure, name_of, printable
from capsteer.train.inference.caption_rows import CaptionRow
from capsteer.train.inference.stamps import State

caption_routes = APIRouter(prefix="/captions", tags=["captions"])


@dataclass(frozen=True)
class ListedCaption:
    """A row of the list."""

    id: str
    image: str  # the photo's path, or the name under which it was added
    photo: str  # the photo's id
    caption: str
    state: State
    match: float | None
    doubtful: list[str]
    deserves_a_look: bool
    others: list[str]  # candidates, if the file has them
    failure: str  # why the latest batch gave it no caption


@dataclass(frozen=True)
class CaptionsAnswer:
    """Some of the rows that meet a filter, and what `after` must be for the pages around them."""

    total: int
    offset: int
    captions: list[ListedCaption]
    previous: str | None
    next: str | None


@dataclass(frozen=True)
class ListStatus:
    """The list's file, how many of its rows are in each state, and the work on them."""

    file: str
    counts: dict[str, int]
    batch: BatchProgress
    teaching: TeachingProgress
    fewest_to_teach: int = FEWEST_PHOTOS


@dataclass(frozen=True)
class StepAnswer:
    """What was done, to how many rows, and the token that undoes it."""

    said: str
    count: int
    undo: str


@dataclass(frozen=True)
class EditAnswer(StepAnswer):
    """An edit, the row as it now stands, and the reason if nothing was written."""

    row: ListedCaption
    refusal: str = ""


class AddBody(Body):
    """A photo for the list."""

    photo: str
    """The id of an upload, or of a photo that the server lists."""


class EditBody(Body):
    """A person's text for a row. If it is the one that they have seen, they accept it."""

    id: str
    seen: str
    caption: str


class ReplaceBody(Body):
    """Words to replace in all captions."""

    find: Text
    replacement: Text
    dry_run: bool = False
    """Only count the captions that would change."""


class RemoveBody(Body):
    """A row to take out of the list."""

    id: str | None
    """Null takes out all."""


class UndoBody(Body):
    """A step to take back."""

    undo: str = Field(max_length=100)


@caption_routes.get("")
def captions(
    service: Served,
    text: str = "",
    show: Shown = "all",
    after: Annotated[str, Query(description="The `next` or `previous` of an earlier answer.")] = "",
    limit: Annotated[int, Query(ge=0, description="0 lists all.")] = 0,
) -> CaptionsAnswer:
    """List the rows: drafts from the least sure on, photos without a caption, and then the checked ones."""
    page = service.workbench.list.search(text, show, after, limit)
    listed = [_listed(service, *each) for each in page.rows.items()]
    return CaptionsAnswer(page.total, page.offset, listed, page.previous, page.next)


@caption_routes.get("/status")
def status(service: Served) -> ListStatus:
    """Count the rows, and say how far captioning and teaching have come."""
    captions = service.workbench.list
    batch = replace(service.batch.progress)  # before the counts, which then hold all that it has done
    path = captions.path.absolute()
    file = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return ListStatus(printable(str(file)), captions.counts(), batch, service.teaching.progress)


@caption_routes.post("/add")
async def add(service: Served, body: AddBody) -> ListedCaption:
    """Give a photo a row, unless it has one. A copy of it is kept in the work folder."""
    await service.prepare(body.photo)

    def added() -> ListedCaption:
        photo, is_listed = service.photos[body.photo], body.photo.startswith(LISTED)
        row_id = body.photo.removeprefix(LISTED) if is_listed else service.workbench.add(photo)
        return _listed(service, row_id, service.workbench.list[row_id])

    return await run_in_threadpool(added)


@caption_routes.post("/edit")
def edit(service: Served, body: EditBody) -> EditAnswer:
    """Accept or edit a caption. It is refused if a person has changed it elsewhere since it was seen."""
    captions = service.workbench.list
    try:
        step, refusal = captions.edit(body.id, body.seen, body.caption), ""
    except UserError as error:
        step, refusal = Step(""), str(error)
    row = _listed(service, body.id, captions[body.id])
    return EditAnswer(step.said, len(step.rows), service.workbench.remember(step), row, refusal)


@caption_routes.post("/replace")
def replace_words(service: Served, body: ReplaceBody) -> StepAnswer:
    """Replace whole words, in any case, in every caption."""
    step = service.workbench.list.replace(body.find, body.replacement, body.dry_run)
    return StepAnswer(step.said, len(step.rows), "" if body.dry_run else service.workbench.remember(step))


@caption_routes.post("/remove")
def remove(service: Served, body: RemoveBody) -> StepAnswer:
    """Take a row out of the list. No photo is deleted."""
    step = service.workbench.list.remove(body.id)
    return StepAnswer(step.said, len(step.rows), service.workbench.remember(step))


@caption_routes.post("/undo")
def undo(service: Served, body: UndoBody) -> StepAnswer:
    """Take back an edit, a replacement or a removal."""
    step = service.workbench.undo(body.undo)
    return StepAnswer(step.said, len(step.rows), "")


@caption_routes.get("/export", response_class=Response, responses={200: {"description": "The file."}})
def export(service: Served, kind: Annotated[ExportFormat, Query(alias="format")] = "csv") -> Response:
    """Download the captions as CSV, as JSON Lines, or as a zip archive of sidecars."""
    name, content = exported(service.workbench.list.rows().values(), kind)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type="application/octet-stream")


@caption_routes.post("/batch")
async def batch(service: Served, body: BatchBody) -> BatchProgress:
    """Start to caption the photos that lack a caption. A person's text is never replaced."""
    service.batch.start(body)
    return service.batch.progress


@caption_routes.post("/batch/stop")
async def stop_batch(service: Served) -> BatchProgress:
    """Stop captioning. The captions that have been written stay."""
    service.batch.stop()
    return service.batch.progress


@caption_routes.post("/teach")
def teach(service: Served) -> TeachingProgress:
    """Start to train a model on the accepted and edited captions."""
    service.teaching.start()
    return service.teaching.progress


@caption_routes.post("/teach/stop")
def stop_teaching(service: Served) -> TeachingProgress:
    """Stop training. Teaching the same captions continues it."""
    service.teaching.stop()
    return service.teaching.progress


def _listed(service: Service, row_id: str, row: CaptionRow) -> ListedCaption:
    is_checked = row.state in CHECKED
    return ListedCaption(
        row_id,
        name_of(row),
        LISTED + row_id,
        printable(row.text("caption")),
        row.state,
        None if row.state in ("edited", "empty") else row.match,
        [] if is_checked else list(map(printable, row.texts("doubtful"))),
        is_unsure(row),
        list(map(printable, row.texts("others"))),
        "" if is_checked else service.batch.failures.get(row_id, ""),
    )
