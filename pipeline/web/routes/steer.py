"""The routes that give captions and regions."""

from dataclasses import dataclass
from functools import partial

from fastapi import APIRouter

from capsteer.common.colours import COLOURS
from capsteer.pipeline.stages.showcase import PHOTOS
from capsteer.pipeline.web.models import Described
from capsteer.pipeline.web.photos import MAX_UPLOAD_BYTES, MAX_UPLOAD_PIXELS
from capsteer.pipeline.web.routes.photos import ListedPhoto
from capsteer.pipeline.web.schemas import (
    Caption,
    CaptionRequest,
    Regions,
    RegionsRequest,
    Variations,
    VariationsRequest,
)
from capsteer.pipeline.web.service import Served
from capsteer.pipeline.web.worker import Activity

router = APIRouter(tags=["steer"])


@dataclass(frozen=True)
class Setup:
    """What the server offers."""

    models: list[Described]
    bundled: list[ListedPhoto]
    dataset: str  # the name of the corpus
    colours: list[str]  # of the regions, in turn
    max_upload_bytes: int = MAX_UPLOAD_BYTES
    max_upload_pixels: int = MAX_UPLOAD_PIXELS


@dataclass(frozen=True)
class Activities:
    """What the server's two threads are doing."""

    captioning: Activity
    building: Activity


@router.get("/setup")
def setup(service: Served) -> Setup:
    """List the models with their controls, the bundled photos, and the limits on uploads."""
    photos = [ListedPhoto(key, each.name, PHOTOS[each.name]) for key, each in service.photos.bundled.items()]
    return Setup(service.models.described(), photos, service.dataset, list(COLOURS))


@router.get("/activity")
async def activity(service: Served) -> Activities:
    """Say what an unanswered request is waiting for, such as a download, and how far that has come."""
    return Activities(service.captioning.activity, service.building.activity)


@router.post("/caption")
async def caption(service: Served, request: CaptionRequest) -> Caption:
    """Caption a photo. If the request cannot be met, `caption` is null, and the notes say why."""
    await service.prepare(request.photo)
    return await service.captioning.run(partial(service.steering.caption, request), request.page)


@router.post("/variations")
async def variations(service: Served, request: VariationsRequest) -> Variations:
    """Caption a photo at every length and tense."""
    await service.prepare(request.photo)
    return await service.captioning.run(partial(service.steering.variations, request), request.page)


@router.post("/regions")
async def regions(service: Served, request: RegionsRequest) -> Regions:
    """Find a thing by name, or detect regions to choose from."""
    await service.prepare(request.photo)
    asker = request.page and (request.page, request.name)
    return await service.captioning.run(partial(service.steering.regions, request), asker)
