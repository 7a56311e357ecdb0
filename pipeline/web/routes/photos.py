"""The routes that add, list and show photos."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from capsteer.pipeline.web.photos import CORPUS, MAX_UPLOAD_BYTES, MAX_UPLOAD_PIXELS
from capsteer.pipeline.web.service import Served

router = APIRouter(tags=["photos"])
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


@router.post(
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


@router.get("/photos")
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


@router.get("/photo")
async def photo(service: Served, photo_id: PhotoId) -> SizedPhoto:
    """Give a photo's name and size."""
    await service.prepare(photo_id)
    size = await run_in_threadpool(service.photos.size, photo_id)
    return SizedPhoto(photo_id, service.photos[photo_id].name, *size)


@router.get("/photo.jpg", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
async def picture(
    service: Served, photo_id: PhotoId, side: Annotated[int, Query(ge=16, le=2048)] = 1600
) -> Response:
    """Show a photo upright, scaled down to fit a square of that side."""
    await service.prepare(photo_id)
    return Response(await run_in_threadpool(service.photos.jpeg, photo_id, side), media_type="image/jpeg")
