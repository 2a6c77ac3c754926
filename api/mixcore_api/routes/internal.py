"""The two calls that workers make."""

from fastapi import APIRouter

from mixcore.protocol import Assignment, Claim, Heartbeat, Orders
from mixcore_api import changes
from mixcore_api.routes.parameters import Api
from mixcore_api.scheduling import assignments, heartbeats

router = APIRouter(prefix="/internal")


@router.post("/heartbeat")
def receive_heartbeat(api: Api, heartbeat: Heartbeat) -> Orders:
    # The worker is alive even if its reports must wait for the lock, or cannot be stored.
    if api.roster.hear(heartbeat.worker):
        api.changes.announce(changes.WORK)
    with api.database.write() as tx:
        return heartbeats.receive(tx, heartbeat)


@router.post("/claim")
def claim_lease(api: Api, claim: Claim) -> Assignment:
    with api.database.read() as session:
        return assignments.assign(session, api.settings, claim)
