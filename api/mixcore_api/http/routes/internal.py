"""The two calls that workers make."""

from fastapi import APIRouter

from mixcore.schemas.messages import Assignment, Claim, Heartbeat, Orders
from mixcore_api.db import notifier
from mixcore_api.http import threads
from mixcore_api.http.routes.parameters import Api
from mixcore_api.scheduler import assignments, heartbeats

router = APIRouter(prefix="/internal")


@router.post("/heartbeat")
async def receive_heartbeat(api: Api, heartbeat: Heartbeat) -> Orders:
    def store() -> Orders:
        with api.database.write() as tx:
            return heartbeats.receive(tx, heartbeat)

    # The worker is alive even if its reports must wait for the lock, or cannot be stored.
    if api.registry.record_heartbeat(heartbeat.worker):
        api.notifier.announce(notifier.WORK)
    return await threads.WORKERS.run(store)


@router.post("/claim")
async def claim_lease(api: Api, claim: Claim) -> Assignment:
    def assign() -> Assignment:
        with api.database.read() as session:
            return assignments.assign(session, api.settings, claim)

    return await threads.WORKERS.run(assign)
