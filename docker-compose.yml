# The API makes the workers' token and Redis's password at its first start, in the `secrets`
# volume. The users' token stays in a volume that only the API mounts.
#
# The images have PyTorch's CPU wheels. Where its index is out of reach, MIXCORE_TORCH=pypi takes
# PyPI's larger ones. `up` builds only an image that is missing, so each kind has its own tag.

x-mixcore: &mixcore
  build:
    context: .
    args:
      TORCH: ${MIXCORE_TORCH:-cpu}
  pull_policy: never # No registry has these images.
  init: true
  restart: unless-stopped

x-environment: &environment
  MIXCORE_BROKER_URL: redis://redis:6379/0
  MIXCORE_BROKER_PASSWORD_FILE: /mixcore/secrets/broker-password
  MIXCORE_WORKER_TOKEN_FILE: /mixcore/secrets/worker-token

services:
  api:
    <<: *mixcore
    image: ${COMPOSE_PROJECT_NAME:-mixcore}-api:${MIXCORE_TORCH:-cpu}
    command: mixcore api --host 0.0.0.0
    environment:
      <<: *environment
      MIXCORE_CACHE_LIMIT: ${MIXCORE_CACHE_LIMIT:-}
      MIXCORE_TOKEN: ${MIXCORE_TOKEN:-}
      MIXCORE_PUBLIC_URL: ${MIXCORE_PUBLIC_URL:-http://127.0.0.1:${MIXCORE_PORT:-8000}}
    ports:
      - 127.0.0.1:${MIXCORE_PORT:-8000}:8000
    volumes:
      - home:/mixcore/home
      - storage:/mixcore/storage
      - secrets:/mixcore/secrets
      - ./data:/data:ro
    healthcheck:
      test:
        - CMD
        - python
        - -Sc
        - from urllib.request import *; build_opener(ProxyHandler({})).open("http://127.0.0.1:8000/healthz")
      interval: 5s
      start_period: 60s

  redis:
    image: redis:7-alpine
    init: true
    restart: unless-stopped
    user: "1000"
    # Redis saves nothing: the API sends each message again until a worker has claimed it.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass $$(cat /mixcore/secrets/broker-password)
        save ""
        END
    volumes:
      - secrets:/mixcore/secrets:ro
    depends_on:
      api:
        condition: service_healthy
    healthcheck:
      test: REDISCLI_AUTH=$$(cat /mixcore/secrets/broker-password) redis-cli ping | grep -q PONG
      interval: 5s

  worker:
    <<: *mixcore
    image: ${COMPOSE_PROJECT_NAME:-mixcore}-worker:${MIXCORE_TORCH:-cpu}
    command: mixcore worker
    env_file: worker.env
    environment:
      <<: *environment
      MIXCORE_URL: http://api:8000
      MIXCORE_HEALTH_FILE: /tmp/last-heartbeat
    volumes:
      - storage:/mixcore/storage
      - secrets:/mixcore/secrets:ro
      - hub:/mixcore/hub
      - ./data:/data:ro
    shm_size: 2gb # NCCL passes gradients between GPUs through shared memory.
    stop_grace_period: 1m # Long enough for running jobs to checkpoint.
    depends_on:
      api:
        condition: service_healthy
      redis:
        condition: service_started
    healthcheck:
      test: find /tmp/last-heartbeat -mmin -1 | grep -q .
      interval: 5s
      start_period: 60s

volumes:
  home:
  storage:
  secrets:
  hub:
