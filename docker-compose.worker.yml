# A GPU worker for a cluster of several machines. docs/operations.md says what to set.
#   docker compose -f docker-compose.worker.yml up

services:
  worker:
    init: true
    restart: unless-stopped
    command: mixcore worker
    extends:
      file: docker-compose.gpu.yml
      service: worker
    env_file: worker.env
    environment:
      MIXCORE_URL: ${MIXCORE_URL:?Set it to the API's address}
      MIXCORE_BROKER_URL: ${MIXCORE_BROKER_URL:?Set it to Redis's address}
      MIXCORE_WORKER_TOKEN: ${MIXCORE_WORKER_TOKEN:?Set it to what `mixcore token --worker` prints}
    volumes:
      - ${MIXCORE_STORAGE:?Set it to the folder that the machines share}:/mixcore/storage
      - ${MIXCORE_IMPORT_ROOTS:-./data}:${MIXCORE_IMPORT_ROOTS:-/data}:ro
      - hub:/mixcore/hub
    network_mode: host # Ranks on other machines connect to ports that NCCL picks.
    devices:
      - ${INFINIBAND:-/dev/null} # Set it to /dev/infiniband where there is one.
    shm_size: 2gb
    stop_grace_period: 1m

volumes:
  hub:
