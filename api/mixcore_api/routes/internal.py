"""The two calls that workers make."""

from fastapi import APIRouter

from mixcore.protocol import Assignment, Claim, Heartbeat, Orders
from mixcore_api import changes, threads
from mixcore_api.routes.parameters import Api
from mixcore_api.scheduling import assignments, heartbeats

router = APIRouter(prefix="/internal")


@router.post("/heartbeat")
async def receive_heartbeat(api: Api, heartbeat: Heartbeat) -> Orders:
    def store() -> Orders:
        with api.database.write() as tx:
            return heartbeats.receive(tx, heartbeat)

    # The worker is alive even if its reports must wait for the lock, or cannot be stored.
    if api.roster.hear(heartbeat.worker):
        api.changes.announce(changes.WORK)
    return await threads.WORKERS.run(store)


@router.post("/claim")
async def claim_lease(api: Api, claim: Claim) -> Assignment:
    def assign() -> Assignment:
        with api.database.read() as session:
            return assignments.assign(session, api.settings, claim)

    return await threads.WORKERS.run(assign)
