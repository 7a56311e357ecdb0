"""The routes of the JSON API for reviewing a corpus's annotations."""

from dataclasses import dataclass, replace
from functools import partial
from textwrap import shorten

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from capsteer.annotate.corrections.review import Filter, Order, ReviewedCaption
from capsteer.annotate.corrections.table import CaptionKey, Change
from capsteer.common.errors import UserError
from capsteer.pipeline.web.photo_library import CORPUS
from capsteer.pipeline.web.reviewing import Overview, Plan
from capsteer.pipeline.web.schemas import Body
from capsteer.pipeline.web.service import Served

review_routes = APIRouter(prefix="/review", tags=["review"])


class SearchBody(Body):
    """A request for one page of the captions that meet a filter."""

    filter: Filter = Filter()
    order: Order = "file"
    """That of the caption files, or the audit's lowest match first."""
    after: str = ""
    """The `next` or `previous` of an earlier answer. Unlike an offset, it skips none after a correction."""
    offset: int = Field(0, ge=0, le=2**31)
    limit: int = Field(20, ge=1, le=200)


@dataclass(frozen=True)
class SearchAnswer:
    """How many captions meet the filter, those of the page, and `after` for the pages around it."""

    total: int
    offset: int
    captions: list[ReviewedCaption]
    previous: str | None
    next: str | None
    photos: dict[str, str]  # by image id, the ids of those of their photos that are at hand
    version: str  # of the caption files, as in the overview


class CaptionName(Body):
    """What names one caption of the corpus."""

    image_id: str
    written: str
    """The caption as its file has it."""
    occurrence: int = Field(1, ge=1)
    """Its number among the photo's captions of that text."""

    @property
    def key(self) -> CaptionKey:
        return CaptionKey(self.image_id, self.written, self.occurrence)


class CorrectionBody(CaptionName):
    """A change to one caption's correction. Swapping `before` and `after` undoes it."""

    before: Change
    """The correction as it was last seen."""
    after: Change


class CheckBody(CaptionName):
    """A caption that a person has checked."""

    checked: bool = True
    """False takes the mark away."""


@dataclass(frozen=True)
class CorrectionAnswer:
    """The caption as it now stands, and what was done to it or else the reason if nothing was written."""

    caption: ReviewedCaption
    refusal: str = ""
    said: str = ""  # it is empty if nothing has changed


@review_routes.get("")
async def overview(service: Served) -> Overview:
    """Describe the annotations. The first request builds those that the work folder lacks."""
    return await run_in_threadpool(service.reviewing.overview, await service.review(thorough=True))


@review_routes.post("/search")
async def search(service: Served, body: SearchBody) -> SearchAnswer:
    """Filter the captions."""
    review = await service.review()
    page = await run_in_threadpool(
        review.search, body.filter, body.offset, body.limit, body.after, body.order
    )
    paths = service.photos.corpus
    ids = [
        each.image_id for each in page.captions if each.image_id in paths and paths[each.image_id].is_file()
    ]
    return SearchAnswer(*page, {image_id: CORPUS + image_id for image_id in ids}, service.reviewing.version)


@review_routes.post("/correct")
async def correct(service: Served, body: CorrectionBody) -> CorrectionAnswer:
    """Write a correction to the page's table. It is refused if that part was changed elsewhere."""
    review = await service.review()
    try:
        await run_in_threadpool(service.reviewing.correct, review, body.key, body.before, body.after)
    except UserError as error:
        return CorrectionAnswer(await run_in_threadpool(review.caption, body.key), str(error))
    said = _said(body.before.difference(body.after), body)
    return CorrectionAnswer(await run_in_threadpool(review.caption, body.key), said=said)


@review_routes.post("/check")
async def check(service: Served, body: CheckBody) -> CorrectionAnswer:
    """Mark a caption as checked. That reruns nothing."""
    review = await service.review()
    caption = await run_in_threadpool(review.caption, body.key)
    if caption.checked == body.checked:
        return CorrectionAnswer(caption)
    await run_in_threadpool(review.checks.mark, body.key, body.checked)
    said = _said("accepted" if body.checked else "unchecked", body)
    return CorrectionAnswer(replace(caption, checked=body.checked), said=said)


@review_routes.get("/plan")
async def plan(service: Served, page: str = "") -> Plan:
    """Say which stages the corrections will rerun. A newer request with the same `page` cancels this one."""
    return await service.building.run(service.reviewing.plan, page)


@review_routes.post("/apply")
async def apply(service: Served) -> Overview:
    """Annotate again with the corrections, and load the result. No model is trained."""
    review = await service.building.run(partial(service.reviewing.load, again=True))
    return await run_in_threadpool(service.reviewing.overview, review)


def _said(done: str, caption: CaptionName) -> str:
    return done and f"{done} “{shorten(caption.written, 60, placeholder='…')}” of {caption.image_id}"
