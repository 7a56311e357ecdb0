"""The routes of the JSON API for photos and for steering one caption.

A route's docstring is its description in the OpenAPI schema.
"""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from capsteer.common.boxes import COLOURS
from capsteer.common.photo_files import PHOTO_SUFFIXES
from capsteer.pipeline.stages.showcase import PHOTOS
from capsteer.pipeline.web.models import ModelDescription
from capsteer.pipeline.web.photo_library import CORPUS, MAX_UPLOAD_BYTES, MAX_UPLOAD_PIXELS
from capsteer.pipeline.web.schemas import (
    CaptionAnswer,
    CaptionBody,
    RegionsAnswer,
    RegionsBody,
    VariationsAnswer,
    VariationsBody,
)
from capsteer.pipeline.web.service import Served
from capsteer.pipeline.web.worker import Activity

steer_routes = APIRouter(tags=["steer"])
photo_routes = APIRouter(tags=["photos"])

PhotoId = Annotated[str, Query(alias="id", description="The id of an upload, or of a listed photo.")]
FILE_BODY = {"required": True, "content": {"application/octet-stream": {"schema": {"format": "binary"}}}}


@dataclass(frozen=True)
class ListedPhoto:
    """A photo that can be chosen."""

    id: str
    name: str
    credit: str = ""


@dataclass(frozen=True)
class SizedPhoto:
    """A photo with its upright size in pixels, which boxes refer to."""

    id: str
    name: str
    width: int
    height: int


@dataclass(frozen=True)
class PhotoPage:
    """How many photos match, and some of them."""

    total: int
    photos: list[ListedPhoto]


@photo_routes.post(
    "/photos",
    description=f"Add a photo of up to {MAX_UPLOAD_BYTES // 10**6} MB and {MAX_UPLOAD_PIXELS // 10**6} "
    "megapixels. The body is the file itself. It is kept until newer uploads need its room.",
    openapi_extra={"requestBody": FILE_BODY},
)
async def upload(
    service: Served, request: Request, name: Annotated[str, Query(min_length=1, max_length=255)] = "photo.jpg"
) -> SizedPhoto:
    async with service.uploading:
        photo_id, size = await run_in_threadpool(service.photos.add, name, await request.body())
    return SizedPhoto(photo_id, name, *size)


@photo_routes.get("/photos")
async def corpus_photos(
    service: Served,
    text: str = "",
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=200)] = 24,
) -> PhotoPage:
    """List the corpus's photos whose image id holds the text."""
    await service.prepare(CORPUS)
    photos = service.photos.corpus
    ids = [image_id for image_id in photos if text.lower() in image_id.lower()]
    shown = [
        ListedPhoto(CORPUS + each, each) for each in ids[offset : offset + limit] if photos[each].is_file()
    ]
    return PhotoPage(len(ids), shown)


@photo_routes.get("/photo")
async def photo(service: Served, photo_id: PhotoId) -> SizedPhoto:
    """Give a photo's name and size."""
    await service.prepare(photo_id)
    size = await run_in_threadpool(service.photos.size, photo_id)
    return SizedPhoto(photo_id, service.photos[photo_id].name, *size)


@photo_routes.get("/photo.jpg", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
async def picture(
    service: Served, photo_id: PhotoId, side: Annotated[int, Query(ge=16, le=2048)] = 1600
) -> Response:
    """Show a photo upright, scaled down to fit a square of that side."""
    await service.prepare(photo_id)
    return Response(await run_in_threadpool(service.photos.jpeg, photo_id, side), media_type="image/jpeg")


@dataclass(frozen=True)
class Setup:
    """What the server offers."""

    models: list[ModelDescription]
    bundled: list[ListedPhoto]
    dataset: str  # the name of the corpus
    colours: list[str]  # of the regions, in turn
    opens_file: bool  # whether the server was started with a file of captions
    scope: str  # tells this server's folders from another's, for what a browser remembers
    photo_suffixes: tuple[str, ...] = PHOTO_SUFFIXES
    max_upload_bytes: int = MAX_UPLOAD_BYTES
    max_upload_pixels: int = MAX_UPLOAD_PIXELS


@dataclass(frozen=True)
class Activities:
    """What the server's two threads are doing."""

    captioning: Activity
    building: Activity


@steer_routes.get("/setup")
def setup(service: Served) -> Setup:
    """List the models with their controls, the bundled photos, and the limits on uploads."""
    photos = [ListedPhoto(key, each.name, PHOTOS[each.name]) for key, each in service.photos.bundled.items()]
    return Setup(
        service.models.described(), photos, service.dataset, list(COLOURS), service.opens_file, service.scope
    )


@steer_routes.get("/activity")
async def activity(service: Served) -> Activities:
    """Say what an unanswered request is waiting for, such as a download, and how far that has come."""
    return Activities(service.captioning.activity, service.building.activity)


@steer_routes.post("/caption")
async def caption(service: Served, body: CaptionBody) -> CaptionAnswer:
    """Caption a photo. If the request cannot be met, `caption` is null, and the notes say why."""
    await service.prepare(body.photo)
    return await service.captioning.run(lambda: service.steering.caption(body), body.page)


@steer_routes.post("/variations")
async def variations(service: Served, body: VariationsBody) -> VariationsAnswer:
    """Caption a photo at every length and tense."""
    await service.prepare(body.photo)
    return await service.captioning.run(lambda: service.steering.variations(body), body.page)


@steer_routes.post("/regions")
async def regions(service: Served, body: RegionsBody) -> RegionsAnswer:
    """Find a thing by name, or detect regions to choose from."""
    await service.prepare(body.photo)
    asker = body.page and (body.page, body.name)
    return await service.captioning.run(lambda: service.steering.regions(body), asker)
